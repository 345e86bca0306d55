#include "relax_like/stablehlo/stacks.h"

namespace meshloom::stablehlo {

Value stack_rows(Builder& builder, std::vector<Value> rows) {
  for (Value& row : rows) {
    Shape shape = builder.type_of(row).shape;
    shape.insert(shape.begin(), 1);
    row = builder.reshape(row, shape);
  }
  return rows.size() == 1 ? rows[0] : builder.op("concatenate", rows, {{"dim", SymInt(0)}});
}

Value row_of(Builder& builder, Value stack, int64_t index) {
  Shape shape = builder.type_of(stack).shape;
  const bool is_alone = shape[0] == 1;
  shape[0] = 1;
  Shape start(shape.size());
  start[0] = index;
  if (!is_alone) stack = builder.op("slice", {stack}, {{"start", start}, {"shape", shape}});
  return builder.reshape(stack, {shape.begin() + 1, shape.end()});
}

}  // namespace meshloom::stablehlo
