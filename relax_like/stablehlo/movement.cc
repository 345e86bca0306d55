// Ops that make and move elements.
#include <algorithm>

#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

Value constant(const Conversion& c) {
  const Type& type = c.results[0];
  const Tensor value =
      c.lexer.read_at(c.attribute("value"), [&] { return parse_dense(c.lexer, type); });
  return c.builder.broadcast_to(c.builder.constant(value), type.shape);
}

Value iota(const Conversion& c) {
  const Type& type = c.results[0];
  return c.add(
      "iota",
      {{"dtype", type.dtype}, {"shape", type.shape}, {"dim", SymInt(c.integer("iota_dimension"))}});
}

Value broadcast_in_dim(const Conversion& c) {
  return c.add("broadcast", {{"shape", c.results[0].shape},
                             {"dims", to_shape(c.integers("broadcast_dimensions"))}});
}

Value transpose(const Conversion& c) {
  return c.add("transpose", {{"perm", to_shape(c.integers("permutation"))}});
}

Value reshape(const Conversion& c) { return c.builder.reshape(c.operands[0], c.results[0].shape); }

Value concatenate(const Conversion& c) {
  return c.add("concatenate", {{"dim", SymInt(c.integer("dimension"))}});
}

Value slice(const Conversion& c) {
  const Extents starts = c.integers("start_indices");
  const Extents limits = c.integers("limit_indices");
  const Extents strides = c.integers("strides");
  if (limits.size() != starts.size() || strides.size() != starts.size()) {
    fail("{}: expected as many starts as limits and strides, found [{}], [{}] and [{}]", c.op.name,
         join(starts), join(limits), join(strides));
  }
  Shape shape;
  for (size_t d = 0; d < starts.size(); ++d)
    shape.push_back(ceildiv(SymInt(limits[d]) - starts[d], strides[d]));
  Attrs attrs{{"start", to_shape(starts)}, {"shape", shape}};
  if (strides != Extents(strides.size(), 1)) attrs["stride"] = to_shape(strides);
  return c.add("slice", std::move(attrs));
}

Value dynamic_slice(const Conversion& c) {
  return c.add("dynamic_slice", {{"shape", to_shape(c.integers("slice_sizes"))}});
}

Value dynamic_update_slice(const Conversion& c) { return c.add("dynamic_update_slice"); }

// The graph op takes the sizes of a slice from the result's shape, so the two must agree.
void check_slice_sizes(const Conversion& c) {
  const Extents sizes = c.integers("slice_sizes");
  const Extents offsets = c.field("offset_dims");
  Extents dropped = c.field("collapsed_slice_dims");
  std::ranges::copy(c.field("operand_batching_dims"), std::back_inserter(dropped));
  Shape kept;
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (std::ranges::count(dropped, d) == 0) kept.emplace_back(sizes[d]);
  }
  const Shape& shape = c.results[0].shape;
  const auto has_size = [&](int64_t d, const SymInt& size) {
    return d >= 0 && d < std::ssize(shape) && shape[d] == size;
  };
  if (!std::equal(offsets.begin(), offsets.end(), kept.begin(), kept.end(), has_size)) {
    fail("{}: expected the sizes [{}] in the dimensions [{}] of the result, found {}", c.op.name,
         join(kept), join(offsets), c.results[0]);
  }
}

Value gather(const Conversion& c) {
  check_slice_sizes(c);
  Attrs attrs{{"shape", c.results[0].shape},
              {"offset_dims", to_shape(c.field("offset_dims"))},
              {"collapsed_dims", to_shape(c.field("collapsed_slice_dims"))},
              {"start_dims", to_shape(c.field("start_index_map"))},
              {"index_dim", SymInt(c.has("index_vector_dim") ? c.integer("index_vector_dim") : 0)}};
  if (const Extents batch = c.field("operand_batching_dims"); !batch.empty()) {
    attrs["operand_batch_dims"] = to_shape(batch);
    attrs["index_batch_dims"] = to_shape(c.field("start_indices_batching_dims"));
  }
  return c.add("gather", std::move(attrs));
}

const RegisterConverters kRegister{
    {"stablehlo.broadcast_in_dim", 1, broadcast_in_dim},
    {"stablehlo.concatenate", kVariadic, concatenate},
    {"stablehlo.constant", 0, constant},
    {"stablehlo.dynamic_slice", kVariadic, dynamic_slice},
    {"stablehlo.dynamic_update_slice", kVariadic, dynamic_update_slice},
    {"stablehlo.gather", 2, gather},
    {"stablehlo.iota", 0, iota},
    {"stablehlo.reshape", 1, reshape},
    {"stablehlo.slice", 1, slice},
    {"stablehlo.transpose", 1, transpose},
};

}  // namespace
}  // namespace meshloom::stablehlo
