// Ops that take windows of a tensor at positions held in another.
#include <algorithm>

#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

bool holds(const Extents& list, int64_t d) { return std::ranges::count(list, d) > 0; }

int64_t index_dim(const Conversion& c) {
  return c.has("index_vector_dim") ? c.integer("index_vector_dim") : 0;
}

// The dimensions of the window that are kept, at `offset_dims`, and between them the indices' own.
Shape result_shape(const Conversion& c, const Shape& window) {
  const Extents offsets = c.field("offset_dims");
  const Extents collapsed = c.field("collapsed_slice_dims");
  const Extents batched = c.field("operand_batching_dims");
  Shape kept;
  for (int64_t d = 0; d < std::ssize(window); ++d) {
    if (!holds(collapsed, d) && !holds(batched, d)) kept.push_back(window[d]);
  }
  Shape shape = c.operand_type(1).shape;
  if (const int64_t d = index_dim(c); d >= 0 && d < std::ssize(shape))
    shape.erase(shape.begin() + d);
  for (size_t i = 0; i < std::max(offsets.size(), kept.size()); ++i) {
    if (offsets.size() != kept.size() || offsets[i] <= (i == 0 ? -1 : offsets[i - 1]) ||
        offsets[i] > std::ssize(shape)) {
      fail("{}: expected rising dimensions of the result for the sizes [{}], found [{}]", c.op.name,
           join(kept), join(offsets));
    }
    shape.insert(shape.begin() + offsets[i], kept[i]);
  }
  return shape;
}

Value gather_windows(const Conversion& c, const Shape& window) {
  Attrs attrs{{"shape", result_shape(c, window)},
              {"offset_dims", to_shape(c.field("offset_dims"))},
              {"collapsed_dims", to_shape(c.field("collapsed_slice_dims"))},
              {"start_dims", to_shape(c.field("start_index_map"))},
              {"index_dim", SymInt(index_dim(c))}};
  if (const Extents batch = c.field("operand_batching_dims"); !batch.empty()) {
    attrs["operand_batch_dims"] = to_shape(batch);
    attrs["index_batch_dims"] = to_shape(c.field("start_indices_batching_dims"));
  }
  return c.builder.op("gather", {c.operands[0], c.operands[1]}, std::move(attrs));
}

Value gather(const Conversion& c) { return gather_windows(c, c.sizes("slice_sizes")); }

// JAX writes `x[1:]` so when a size is symbolic. One window at a known place is a slice, which is
// cheaper to split over devices.
Value dynamic_gather(const Conversion& c) {
  const Shape window = c.known(2);
  const Shape whole = c.operand_type(0).shape;
  const Extents dims = c.field("start_index_map");
  const std::optional<Shape> place = c.scope.known(c.operands[1]);
  const auto is_dimension = [&](int64_t d) { return d >= 0 && d < std::ssize(whole); };
  if (!place || c.operand_type(1).rank() != 1 || index_dim(c) != 0 ||
      place->size() != dims.size() || window.size() != whole.size() ||
      !std::ranges::all_of(dims, is_dimension)) {
    return gather_windows(c, window);
  }
  Shape start(whole.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const SymInt last = whole[dims[i]] - window[dims[i]];
    start[dims[i]] = c.scope.context().symbols.facts().simplify(min(max((*place)[i], 0), last));
  }
  const Value slice = c.builder.op("slice", {c.operands[0]}, {{"start", start}, {"shape", window}});
  return c.builder.reshape(slice, result_shape(c, window));
}

// The dimension `dim` gives way to those of the indices, whose first `batch_dims` are shared.
Value torch_index_select(const Conversion& c) {
  const auto rank = static_cast<int64_t>(c.operand_type(0).rank());
  const auto index_rank = static_cast<int64_t>(c.operand_type(1).rank());
  const int64_t dim = c.integer("dim") + (c.integer("dim") < 0 ? rank : 0);
  const int64_t batch = c.integer("batch_dims") + (c.integer("batch_dims") < 0 ? index_rank : 0);
  if (batch < 0 || batch > std::min(dim, index_rank) || dim >= rank) {
    fail("{}: expected 0 <= batch_dims <= dim < {}, found {} and {}", c.op.name, rank, batch, dim);
  }
  Shape shared;
  Shape offsets;
  for (int64_t d = 0; d < rank; ++d) {
    if (d < batch) shared.emplace_back(d);
    if (d >= batch && d != dim) offsets.emplace_back(d < dim ? d : d - 1 + index_rank - batch);
  }
  return c.as({.name = "stablehlo.gather",
               .attributes = {{"slice_sizes", c.operand_type(0).shape},
                              {"offset_dims", offsets},
                              {"collapsed_slice_dims", Shape{dim}},
                              {"start_index_map", Shape{dim}},
                              {"index_vector_dim", Shape{index_rank}},
                              {"operand_batching_dims", shared},
                              {"start_indices_batching_dims", shared}}},
              2)[0];
}

const RegisterConverters kRegister{
    {"stablehlo.dynamic_gather", 3, dynamic_gather},
    {"stablehlo.gather", 2, gather},
    {"stablehlo.torch_index_select", 2, torch_index_select},
};

}  // namespace
}  // namespace meshloom::stablehlo
