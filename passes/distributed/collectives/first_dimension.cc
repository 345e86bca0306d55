#include "passes/distributed/collectives/first_dimension.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "relax_like/builder.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/rearrange.h"

namespace meshloom::distributed {
namespace {

constexpr std::array kDimensions = {"dim", "from", "to"};

// The dimensions of a tensor of `rank` + 1, with the one at `from` moved to `to`.
Extents moving(size_t rank, int64_t from, int64_t to) {
  Extents order(rank + 1);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Shape inserted(Shape shape, int64_t dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

Shape scaled(Shape shape, int64_t dim, int64_t factor) {
  shape[dim] = shape[dim] * factor;
  return shape;
}

// The blocks that the members get are stacked before they are sent, and those that arrive in a
// stack are put side by side.
Value on_first_dimension(Builder& builder, const OpCall& call, Value value) {
  const int64_t members = runtime::group_size(collective_of(call));
  Shape block = call.operands[0].shape;
  const size_t rank = block.size();
  if (&call.op != &kAllGather) {
    const int64_t cut = call.dimension(call.has("to") ? "to" : "dim", rank);
    block[cut] = floordiv(block[cut], members);
    value = rearrange(builder, value, inserted(block, cut, members), moving(rank, cut, 0),
                      scaled(block, 0, members));
  }
  Attrs attrs = call.attrs;
  for (const char* name : kDimensions) {
    if (call.has(name)) attrs[name] = SymInt(0);
  }
  value = builder.add(call.op, {value}, std::move(attrs))[0];
  if (&call.op == &kReduceScatter) return value;
  const int64_t joined = call.dimension(call.has("from") ? "from" : "dim", rank);
  return rearrange(builder, value, inserted(block, 0, members), moving(rank, 0, joined),
                   call.results[0].shape);
}

bool must_move(const Function& function, const Node& node) {
  if (is_collective(*node.op)) return !is_on_first_dimension(OpCall::of(function, node));
  return std::ranges::any_of(node.regions, [](const FunctionPtr& region) {
    return std::ranges::any_of(region->nodes, [&](const Node& n) { return must_move(*region, n); });
  });
}

}  // namespace

bool is_on_first_dimension(const OpCall& call) {
  return std::ranges::all_of(kDimensions, [&](const char* name) {
    return !call.has(name) || call.dimension(name, call.operands[0].rank()) == 0;
  });
}

FunctionPtr move_to_first_dimension(const FunctionPtr& function) {
  const auto moves = [&](const Node& node) { return must_move(*function, node); };
  if (std::ranges::none_of(function->nodes, moves)) return function;
  return rewrite(*function, [&](Builder& builder, Node node, const auto& operands) -> Replacement {
    if (!moves(node)) return std::nullopt;
    if (node.regions.empty()) {
      return {{on_first_dimension(builder, OpCall::of(*function, node), operands[0])}};
    }
    for (FunctionPtr& region : node.regions) region = move_to_first_dimension(region);
    return builder.copy(*function, node, operands);
  });
}

}  // namespace meshloom::distributed
