// An A* search over layouts. From [x, _] partial(sum: y) to [_, (x, y)] on a 2 x 2 mesh, in shards
// of the operand:
//
//   all-to-all x, then reduce-scatter y                      1/2 + 1/2
//   reduce-scatter y into dimension 0, then all-to-all both  1/2 + 3/8
//
// Permutes would join each layout to a great many others, so they are no edges of the search.
// Instead every layout that is visited is also finished by permuting_route. Thus there is a plan
// from the first visit on, and the search can stop after a fixed number.
#include "passes/distributed/redistribution_plan.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <queue>
#include <utility>

#include "passes/distributed/axes.h"
#include "passes/distributed/layout_space.h"
#include "passes/distributed/permuting_route.h"
#include "passes/distributed/step_cost.h"

namespace meshloom::distributed {
namespace {

using Kind = Step::Kind;

constexpr int kMaxMovesTried = 3000;

class Search {
 public:
  explicit Search(const LayoutSpace& space) : space_(space), wanted_(space.goal().used()) {}

  Route run() {
    visit(paths_.emplace_back(Move{Kind::Slice, space_.start()}, nullptr, 0));
    while (!queue_.empty() && tried_ < kMaxMovesTried && could_win(queue_.top().first)) {
      const Path& path = paths_[queue_.top().second];
      queue_.pop();
      if (path.cost <= cheapest_[path.last.result]) visit(path);
    }
    return best_;
  }

 private:
  struct Path {
    Path(Move move, const Path* earlier, double total)
        : last(std::move(move)), rest(earlier), cost(total) {}

    Move last;
    const Path* rest;  // null at the start, where `last` is no real move
    double cost;
  };

  bool could_win(double cost) const { return cost < best_cost_ - space_.negligible_cost(); }

  void finish(const Path& path, Route route) {
    double cost = path.cost;
    const Arrangement* now = &path.last.result;
    for (const Move& move : route) cost += space_.cost(*std::exchange(now, &move.result), move);
    cost += space_.cost(*now, {Kind::Unreduce, space_.goal()});
    if (!could_win(cost)) return;
    for (const Path* p = &path; p->rest != nullptr; p = p->rest)
      route.insert(route.begin(), p->last);
    best_ = std::move(route);
    best_cost_ = cost;
  }

  void visit(const Path& path) {
    const Arrangement& layout = path.last.result;
    if (path.rest == nullptr && space_.has_arrived(layout)) finish(path, {});
    finish(path, permuting_route(space_, layout));
    if (!could_win(path.cost + space_.lower_bound(layout))) return;
    for (const Pieces& hand : choices_of(without(space_.start_cut(), layout.used()))) {
      place(path, {Kind::Slice, layout}, hand);
    }
    if (!layout.pending.empty()) extend(path, {Kind::AllReduce, {layout.dims, {}}});
    for (const Pieces& hand : choices_of(layout.pending)) {
      place(path, {Kind::ReduceScatter, {layout.dims, without(layout.pending, hand)}}, hand);
    }
    lift(path, layout, {}, 0);
  }

  // The parts of `pieces` that are worth taking in one step: all, the goal's, and each alone.
  std::vector<Pieces> choices_of(const Pieces& pieces) const {
    std::vector<Pieces> choices;
    for (const char piece : pieces) {
      if (choices.empty() || !space_.is_tied(piece)) choices.emplace_back();
      choices.back() += piece;
    }
    for (const Pieces& several : {pieces, among(pieces, wanted_)}) {
      if (!several.empty() && std::ranges::count(choices, several) == 0) {
        choices.insert(choices.begin(), several);
      }
    }
    return choices;
  }

  // Tries each way to take pieces off the ends of the dimensions from `first` on.
  void lift(const Path& path, const Arrangement& layout, const Pieces& hand, size_t first) {
    for (size_t d = first; d < layout.dims.size() && tried_ < kMaxMovesTried; ++d) {
      Arrangement rest = layout;
      Pieces taken = hand;
      while (!rest.dims[d].empty()) {
        const char piece = rest.dims[d].back();
        rest.dims[d].pop_back();
        taken.insert(hand.size(), 1, piece);
        if (space_.is_tied(piece)) continue;
        extend(path, {Kind::AllGather, rest});
        place(path, {Kind::AllToAll, rest}, taken);
        lift(path, rest, taken, d + 1);
      }
    }
  }

  // Completes `move` by adding `hand` to dimensions that it has taken nothing from. Pieces that can
  // go to their last place do, and the others wait together in any one dimension.
  void place(const Path& path, Move move, Pieces hand) {
    std::vector<size_t> open;
    for (size_t d = 0; d < move.result.dims.size(); ++d) {
      Pieces& held = move.result.dims[d];
      const Pieces& wanted = space_.goal().dims[d];
      if (held != path.last.result.dims[d]) continue;
      open.push_back(d);
      while (held.size() < wanted.size() && wanted.starts_with(held) &&
             std::erase(hand, wanted[held.size()]) > 0) {
        held += wanted[held.size()];
      }
    }
    if (hand.empty()) return extend(path, move);
    hand = without(hand, wanted_) + among(wanted_, hand);  // so that these can leave first
    for (const size_t d : open) {
      Pieces& held = move.result.dims[d];
      held += hand;
      extend(path, move);
      held.resize(held.size() - hand.size());
    }
  }

  void extend(const Path& path, const Move& move) {
    ++tried_;
    if (!space_.fits(move.result)) return;
    const double cost = path.cost + space_.cost(path.last.result, move);
    const double bound = cost + space_.lower_bound(move.result);
    if (!could_win(bound)) return;
    const auto [known, is_new] = cheapest_.try_emplace(move.result, cost);
    if (!is_new && cost >= known->second - space_.negligible_cost()) return;
    known->second = cost;
    queue_.emplace(bound, paths_.size());
    const Path& longer = paths_.emplace_back(move, &path, cost);
    if (space_.has_arrived(move.result)) finish(longer, {});
  }

  using Entry = std::pair<double, size_t>;  // a bound on the cost of a plan, and the path it begins

  const LayoutSpace& space_;
  const Pieces wanted_;
  std::deque<Path> paths_;
  std::map<Arrangement, double> cheapest_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
  int tried_ = 0;
  Route best_;
  double best_cost_ = std::numeric_limits<double>::infinity();
};

Axes beyond(const Axes& axes, const Axes& prefix) {
  return after(axes, std::min(axes.size(), prefix.size()));
}

}  // namespace

Axes Step::lost(size_t dim) const { return beyond(operand.dims[dim].axes, result.dims[dim].axes); }

Axes Step::gained(size_t dim) const {
  return beyond(result.dims[dim].axes, operand.dims[dim].axes);
}

std::vector<Step> plan_redistribution(const Shape& shape, const Sharding& from, const Sharding& to,
                                      const Facts& facts, const Axes& manual) {
  if (from == to) return {};
  const LayoutSpace space(shape, from, to, facts, manual);
  return space.steps_of(Search(space).run());
}

double shard_bytes(const Type& type, const Sharding& layout, const Bindings& sizes) {
  double bytes = byte_width(type.dtype);
  for (const SymInt& size : layout.shard_shape(type.shape)) {
    bytes *= static_cast<double>(size.evaluate(sizes));
  }
  return bytes;
}

double bytes_sent(const std::vector<Step>& plan, const Type& type, const Bindings& sizes) {
  double elements = 0;
  for (const Step& step : plan) {
    std::vector<Resplit> dims;
    for (size_t d = 0; d < type.rank(); ++d) {
      dims.push_back({type.shape[d].evaluate(sizes), size_of(step.operand.dims[d].axes),
                      size_of(step.result.dims[d].axes)});
    }
    elements += traffic_of(step.kind, size_of(step.over), dims).elements;
  }
  return elements * byte_width(type.dtype);
}

}  // namespace meshloom::distributed
