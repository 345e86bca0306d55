// Ops that make and move elements.
#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

const Type& static_result(const Conversion& c) {
  const Type& type = c.results[0];
  if (has_unknown_size(type)) fail("{}: expected a constant shape, found {}", c.op.name, type);
  return type;
}

Value constant(const Conversion& c) {
  const Type& type = static_result(c);
  const Tensor value =
      c.lexer.read_at(c.attribute("value"), [&] { return parse_dense(c.lexer, type); });
  return c.builder.broadcast_to(c.builder.constant(value), type.shape);
}

Value iota(const Conversion& c) {
  const Type& type = static_result(c);
  return c.add(
      "iota",
      {{"dtype", type.dtype}, {"shape", type.shape}, {"dim", SymInt(c.integer("iota_dimension"))}});
}

Value broadcast_in_dim(const Conversion& c) {
  return c.add("broadcast", {{"shape", static_result(c).shape},
                             {"dims", to_shape(c.integers("broadcast_dimensions"))}});
}

Value broadcast(const Conversion& c) {
  Shape shape = c.sizes("broadcast_sizes");
  for (const SymInt& size : c.operand_type(0).shape) shape.push_back(size);
  return c.builder.broadcast_to(c.operands[0], shape);
}

Value transpose(const Conversion& c) {
  return c.add("transpose", {{"perm", to_shape(c.integers("permutation"))}});
}

Value reshape(const Conversion& c) {
  return c.builder.reshape(c.operands[0], static_result(c).shape);
}

Value concatenate(const Conversion& c) {
  return c.add("concatenate", {{"dim", SymInt(c.integer("dimension"))}});
}

Value slice(const Conversion& c) {
  const Shape starts = c.sizes("start_indices");
  const Shape limits = c.sizes("limit_indices");
  const Extents strides = c.integers("strides");
  if (limits.size() != starts.size() || strides.size() != starts.size()) {
    fail("{}: expected as many starts as limits and strides, found [{}], [{}] and [{}]", c.op.name,
         join(starts), join(limits), join(strides));
  }
  Shape shape;
  for (size_t d = 0; d < starts.size(); ++d)
    shape.push_back(ceildiv(limits[d] - starts[d], strides[d]));
  Attrs attrs{{"start", starts}, {"shape", shape}};
  if (strides != Extents(strides.size(), 1)) attrs["stride"] = to_shape(strides);
  return c.add("slice", std::move(attrs));
}

Value dynamic_slice(const Conversion& c) {
  return c.add("dynamic_slice", {{"shape", c.sizes("slice_sizes")}});
}

Value dynamic_update_slice(const Conversion& c) { return c.add("dynamic_update_slice"); }

const RegisterConverters kRegister{
    {"stablehlo.broadcast", 1, broadcast},
    {"stablehlo.broadcast_in_dim", 1, broadcast_in_dim},
    {"stablehlo.concatenate", kVariadic, concatenate},
    {"chlo.constant", 0, constant},
    {"stablehlo.constant", 0, constant},
    {"stablehlo.dynamic_slice", kVariadic, dynamic_slice},
    {"stablehlo.dynamic_update_slice", kVariadic, dynamic_update_slice},
    {"stablehlo.iota", 0, iota},
    {"stablehlo.reshape", 1, reshape},
    {"stablehlo.slice", 1, slice},
    {"stablehlo.transpose", 1, transpose},
};

}  // namespace
}  // namespace meshloom::stablehlo
