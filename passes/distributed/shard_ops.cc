#include "passes/distributed/shard_ops.h"

#include <utility>

#include "relax_like/ops/structural.h"

namespace meshloom::distributed {

std::vector<Value> add_local(Builder& builder, const std::vector<Value>& operands,
                             std::vector<Type> results, const Location& location,
                             const LocalBody& body) {
  Builder region("", location);
  std::vector<Value> shards;
  shards.reserve(operands.size());
  for (const Value operand : operands) {
    shards.push_back(region.param("", builder.type_of(operand).shard()));
  }
  const FunctionPtr code = region.finish(body(region, shards));
  return builder.add(kLocal, operands, {}, std::move(results), {code});
}

Value reshape_shard(Builder& builder, Value value, const Shape& shape) {
  const Type type = builder.type_of(value);
  if (product(type.shape) == product(shape)) return builder.reshape(value, shape);
  const tir::Buffer x{"x", type.dtype, type.shape};
  const auto element = [&](const std::vector<SymInt>& at) {
    return x.at(delinearize(linearize(at, shape), x.shape));
  };
  return builder.call_kernel(tir::block_kernel("reshape", {x}, shape, element), {value});
}

Value slice_along(Builder& builder, Value value, int64_t dim, const SymInt& start,
                  const SymInt& size) {
  Shape shape = builder.type_of(value).shape;
  if (shape[dim] == size) return value;
  Shape starts(shape.size());
  starts[dim] = start;
  shape[dim] = size;
  return builder.op("slice", {value}, {{"start", starts}, {"shape", shape}});
}

Value padded_slice_along(Builder& builder, Value value, int64_t dim, const SymInt& start,
                         const SymInt& size, const SymInt& end) {
  const Type type = builder.type_of(value);
  const tir::Buffer x{"x", type.dtype, type.shape};
  Shape shape = type.shape;
  shape[dim] = size;
  const auto element = [&](std::vector<SymInt> at) {
    at[dim] = at[dim] + start;
    return tir::choose(tir::less(at[dim], end), x.at(at), tir::constant(x.dtype, 0));
  };
  return builder.call_kernel(tir::block_kernel("pad", {x}, shape, element), {value});
}

}  // namespace meshloom::distributed
