#include "passes/distributed/propagation/layouts.h"

#include <algorithm>

#include "passes/distributed/axes.h"
#include "passes/distributed/redistribution_plan.h"

namespace meshloom::distributed {
namespace {

// These only break ties: towards fewer collectives, and then towards layouts that agree.
constexpr double kCostOfACollective = 0.5;
constexpr double kCostOfASlice = 1.0 / 1024;

}  // namespace

Sharding closed(Sharding layout) {
  for (Sharding::Dim& dim : layout.dims) dim = {std::move(dim.axes)};
  layout.forbidden.clear();
  return layout;
}

Sharding settle(Sharding wish, const Sharding& actual) {
  for (size_t d = 0; d < wish.dims.size(); ++d) {
    Sharding::Dim& dim = wish.dims[d];
    if (!dim.open || !starts_with(actual.dims[d].axes, dim.axes)) continue;
    for (const Axis& axis : after(actual.dims[d].axes, dim.axes.size())) {
      if (!wish.can_take(axis)) break;
      dim.axes.push_back(axis);
    }
  }
  return closed(std::move(wish));
}

Layouts::Layouts(const Module& module, MeshPtr mesh)
    : mesh_(std::move(mesh)),
      facts_(module.symbols, module.devices()),
      sizes_(typical_bindings(module.symbols)) {}

LayoutId Layouts::id(const Sharding& layout) {
  Sharding canonical = in_pieces(layout);
  canonical.mesh = mesh_;
  Sharding shortest = merged(canonical);
  const auto [found, is_new] = ids_.emplace(shortest.str(), layouts_.size());
  if (is_new) {
    layouts_.push_back(std::move(canonical));
    spelled_.push_back(std::move(shortest));
  }
  return found->second;
}

Sharding Layouts::open(size_t rank) const {
  return {mesh_, std::vector(rank, Sharding::Dim{.open = true})};
}

TypeId Layouts::type_id(const Type& type) {
  const auto [found, is_new] = type_ids_.try_emplace({type.dtype, type.shape}, types_.size());
  if (is_new) types_.push_back(type.plain());
  return found->second;
}

double Layouts::growth(TypeId type, LayoutId from, LayoutId to) const {
  return std::max(0.0, shard_bytes(types_[type], layouts_[to], sizes_) -
                           shard_bytes(types_[type], layouts_[from], sizes_));
}

double Layouts::bytes_to_move(TypeId type, LayoutId from, LayoutId to) {
  const auto [found, is_new] = moves_.try_emplace({type, from, to});
  if (is_new) {
    found->second =
        bytes_sent(plan_redistribution(types_[type].shape, layouts_[from], layouts_[to], facts_),
                   types_[type], sizes_);
  }
  return found->second;
}

// Makes `first`, and then always the copy that is cheapest to make from those at hand.
Route Layouts::route_by(TypeId type, LayoutId home, LayoutId first, std::vector<LayoutId> needed) {
  Route route;
  std::vector<LayoutId> held{home};
  std::tuple next(bytes_to_move(type, home, first), home, first);
  while (!needed.empty()) {
    const auto [bytes, from, to] = next;
    route.sources[to] = from;
    route.cost += bytes + (bytes > 0 ? kCostOfACollective : kCostOfASlice);
    // Making a split tensor partial sends nothing, but each device fills in all the other shards.
    if (!layouts_[to].partial.empty()) route.cost += growth(type, from, to) * kPriceOfAStep;
    route.sends = route.sends || bytes > 0;
    held.push_back(to);
    std::erase(needed, to);
    std::get<0>(next) = std::numeric_limits<double>::infinity();
    for (const LayoutId source : held) {
      for (const LayoutId target : needed) {
        next = std::min(next, {bytes_to_move(type, source, target), source, target});
      }
    }
  }
  return route;
}

const Route& Layouts::route(TypeId type, LayoutId home, const std::vector<LayoutId>& needed) {
  const auto found = routes_.find(std::tie(type, home, needed));
  if (found != routes_.end()) return found->second;
  std::vector<LayoutId> copies = needed;
  std::erase(copies, home);
  Route best;
  for (const LayoutId first : copies) {
    Route route = route_by(type, home, first, copies);
    if (best.sources.empty() || route.cost < best.cost) best = std::move(route);
  }
  return routes_[{type, home, needed}] = std::move(best);
}

}  // namespace meshloom::distributed
