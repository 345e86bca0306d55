// Ops that take sizes as operands. Those are known as formulas while reading, so most of these are
// their static namesakes with symbolic attributes.
#include <algorithm>

#include "relax_like/ops/compose.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

Value get_dimension_size(const Conversion& c) {
  const Type type = c.operand_type(0);
  const int64_t d = c.integer("dimension");
  if (d < 0 || d >= std::ssize(type.shape)) {
    fail("{}: expected a dimension of {}, found {}", c.op.name, type.plain(), d);
  }
  return size_as(c.builder, DType::I32, type.shape[d]);
}

// A comparison says more than its value does: it can become a bound, or make two sizes one.
Results shape_assertion(const Conversion& c) {
  if (c.operands.empty() || c.operand_type(0).plain() != Type{DType::Bool}) {
    fail("{}: expected a first operand of bool[]", c.op.name);
  }
  Symbols& symbols = c.scope.context().symbols;
  const Node* test = c.builder.producer(c.operands[0]);
  Shape sides;
  for (const Value operand : test != nullptr ? test->operands : std::vector<Value>()) {
    if (const auto known = c.scope.known(operand); known && known->size() == 1)
      sides.push_back(known->front());
  }
  const std::string relation = sides.size() == 2 ? test->op->name : "";
  if (relation == "eq") {
    symbols.require_equal(sides[0], sides[1]);
  } else if (relation == "le" || relation == "lt") {
    symbols.require_at_most(sides[0] + (relation == "lt" ? 1 : 0), sides[1]);
  } else if (relation == "ge" || relation == "gt") {
    symbols.require_at_most(sides[1] + (relation == "gt" ? 1 : 0), sides[0]);
  } else {
    symbols.require_at_most(1, c.known(0)[0]);
  }
  return std::vector<Value>();
}

Value dynamic_iota(const Conversion& c) {
  return c.builder.op("iota", {},
                      {{"dtype", c.results[0].dtype},
                       {"shape", c.known(0)},
                       {"dim", SymInt(c.integer("iota_dimension"))}});
}

// Only a dimension that is the constant 1 is repeated; a symbolic one must match at a call.
Value dynamic_broadcast_in_dim(const Conversion& c) {
  const Shape shape = c.known(1);
  const Extents dims = c.integers("broadcast_dimensions");
  Shape from = c.operand_type(0).shape;
  for (size_t d = 0; d < std::min(from.size(), dims.size()); ++d) {
    if (from[d] != 1 && dims[d] >= 0 && dims[d] < std::ssize(shape)) from[d] = shape[dims[d]];
  }
  return c.builder.op("broadcast", {c.scope.respelled(c.operands[0], from)},
                      {{"shape", shape}, {"dims", to_shape(dims)}});
}

Value dynamic_reshape(const Conversion& c) {
  const Shape shape = c.known(1);
  const SymInt count = product(c.operand_type(0).shape);
  Value x = c.operands[0];
  if (count != product(shape))
    x = c.scope.respelled(c.builder.reshape(x, {count}), {product(shape)});
  return c.builder.reshape(x, shape);
}

Results dynamic_pad(const Conversion& c) {
  return c.as({.name = "stablehlo.pad",
               .attributes = {{"edge_padding_low", c.known(2)},
                              {"edge_padding_high", c.known(3)},
                              {"interior_padding", c.known(4)}}},
              2);
}

// The `sizes` in `limits = starts + sizes`.
Shape window_of(const Conversion& c) {
  const Node* sum = c.builder.producer(c.operands[2]);
  for (size_t i = 0; i < 2 && sum != nullptr && sum->op->name == "add"; ++i) {
    const std::optional<Shape> sizes = c.scope.known(sum->operands[1 - i]);
    if (sum->operands[i] == c.operands[1] && sizes) return *sizes;
  }
  c.refuse("a size that depends on the data");
}

// The operands are the tensor, the starts, the limits and the strides.
Results real_dynamic_slice(const Conversion& c) {
  Conversion sliced = c;
  Shape starts;
  Shape limits;
  if (c.scope.known(c.operands[1])) {
    starts = c.known(1);
    limits = c.known(2);
  } else {
    limits = window_of(c);
    starts.resize(limits.size());
    std::vector<Value> operands{c.operands[0]};
    for (int64_t d = 0; d < std::ssize(limits); ++d) {
      limits[d] = c.scope.context().spellings.first_of(limits[d]);
      operands.push_back(c.builder.reshape(
          c.builder.op("slice", {c.operands[1]}, {{"start", Shape{d}}, {"shape", Shape{1}}}), {}));
    }
    sliced.operands[0] = c.builder.op("dynamic_slice", operands, {{"shape", limits}});
  }
  return sliced.as({.name = "stablehlo.slice",
                    .attributes = {{"start_indices", starts},
                                   {"limit_indices", limits},
                                   {"strides", c.known(3)}}},
                   1);
}

// The operands of reduce_window, and then its five attributes. The body is a function.
Results dynamic_reduce_window(const Conversion& c) {
  const size_t count = 2 * c.results.size();
  if (c.operands.size() != count + 5) {
    fail("{}: expected {} operands, found {}", c.op.name, count + 5, c.operands.size());
  }
  return c.as({.name = "stablehlo.reduce_window",
               .location = c.op.location,
               .attributes = {{"window_dimensions", c.known(count)},
                              {"window_strides", c.known(count + 1)},
                              {"base_dilations", c.known(count + 2)},
                              {"window_dilations", c.known(count + 3)},
                              {"padding", c.known(count + 4)}},
               .regions = {c.scope.context().func(c.attribute("called_computation")).body}},
              count);
}

Results dynamic_top_k(const Conversion& c) {
  return c.as({.name = "chlo.top_k", .attributes = {{"k", c.known(1)}}}, 1);
}

Results dynamic_rng_bit_generator(const Conversion& c) {
  Conversion shaped = c;
  shaped.results[1].shape = c.known(1);
  return shaped.as({.name = "stablehlo.rng_bit_generator", .attributes = c.op.attributes}, 1);
}

const RegisterConverters kRegister{
    {"@shape_assertion", kVariadic, shape_assertion, 0},
    {"@stablehlo.dynamic_reduce_window", kVariadic, dynamic_reduce_window, kVariadic},
    {"@stablehlo.dynamic_rng_bit_generator", 2, dynamic_rng_bit_generator, 2},
    {"@stablehlo.dynamic_top_k", 2, dynamic_top_k, 2},
    {"stablehlo.dynamic_broadcast_in_dim", 2, dynamic_broadcast_in_dim},
    {"stablehlo.dynamic_iota", 1, dynamic_iota},
    {"stablehlo.dynamic_pad", 5, dynamic_pad},
    {"stablehlo.dynamic_reshape", 2, dynamic_reshape},
    {"stablehlo.get_dimension_size", 1, get_dimension_size},
    {"stablehlo.real_dynamic_slice", 4, real_dynamic_slice},
};

}  // namespace
}  // namespace meshloom::stablehlo
