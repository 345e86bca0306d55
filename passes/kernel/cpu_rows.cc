// A task takes a block of rows through every stage. What only later stages need stays in a buffer
// of the task's own, if its rows have a constant length.
#include "passes/kernel/cpu_rows.h"

#include "passes/kernel/cpu_reduction.h"

namespace meshloom {
namespace {

// `shape` with `values` in its first dimensions that are not 1, and `rest` or its own size
// elsewhere.
Shape with_rows(Shape shape, const Shape& values, const std::optional<SymInt>& rest = {}) {
  const std::vector<size_t> dimensions = long_dimensions(shape);
  if (rest) shape.assign(shape.size(), *rest);
  for (size_t i = 0; i < values.size(); ++i) shape[dimensions[i]] = values[i];
  return shape;
}

}  // namespace

tir::Body schedule_rows(const FusionView& fusion, const RowPlan& plan,
                        const std::map<Value, tir::Buffer>& buffers, TraitsTable& traits,
                        Loops& loops) {
  Shape grid = plan.rows;
  Shape most(grid.size(), 1);
  if (!grid.empty()) {
    grid.back() = ceildiv(grid.back(), plan.block);
    most.back() = plan.block;
  }
  tir::Body shared;
  const auto task = [&](Indices first) {
    Shape sizes = most;
    if (!first.empty()) {
      sizes.back() = block_extent(plan.rows.back(), plan.block, first.back());
      first.back() = first.back() * plan.block;
    }
    tir::Body body;
    std::map<Value, Slab> slabs;
    for (const auto& [value, buffer] : buffers) slabs[value] = {buffer};
    for (const Node* stage : fusion.post_order()) {
      const Value result = stage->results[0];
      const Type& type = fusion.function().type_of(result);
      const Indices origin = with_rows(type.shape, first, 0);
      if (!slabs.contains(result)) {
        const Type own{type.dtype, with_rows(type.shape, most)};
        const bool fits = own.bytes().is_constant() && own.bytes().constant() <= plan.cached_bytes;
        const tir::Buffer buffer = loops.buffer("rows", type.dtype, fits ? own.shape : type.shape);
        (fits ? body : shared)
            .push_back(
                tir::stmt(tir::Allocate{buffer, fits ? tir::Scope::Local : tir::Scope::Global}));
        slabs[result] = {buffer, fits ? origin : Indices()};
      }
      std::vector<Slab> inputs;
      for (const Value operand : FusionView::operands(*stage)) inputs.push_back(slabs.at(operand));
      Composer composer(*stage->regions[0], inputs, traits, loops.names());
      body.push_back(
          schedule_tile({composer, slabs[result], origin, with_rows(type.shape, sizes)}, loops));
    }
    return body;
  };
  const tir::Stmt tasks = loops.tasks(grid, task);
  shared.push_back(tasks);
  return shared;
}

}  // namespace meshloom
