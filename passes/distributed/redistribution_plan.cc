// A greedy planner. Steps that shrink the shard come first and gathers last, so that each
// collective moves as little as it can. From [x, _] partial(sum: y) to [_, (z, y)]:
//
//   slice z into dimension 1            [x, z] partial(sum: y)
//   reduce-scatter y into dimension 1   [x, (z, y)]
//   all-gather x from dimension 0       [_, (z, y)]
#include "passes/distributed/redistribution_plan.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "passes/distributed/axes.h"

namespace meshloom::distributed {
namespace {

using Kind = Step::Kind;

class Planner {
 public:
  Planner(const Shape& shape, Sharding from, const Sharding& to, const Facts& facts)
      : shape_(shape), now_(std::move(from)), goal_(to), facts_(facts) {}

  std::vector<Step> run() {
    while (slice() || reduce_scatter() || all_to_all() || all_reduce() || all_gather()) {
    }
    Axes missing = goal_.partial;
    std::erase_if(missing, [&](const Axis& axis) { return contains(now_.partial, axis); });
    if (!missing.empty()) take({Kind::Unreduce, missing});
    return std::move(plan_);
  }

 private:
  int64_t rank() const { return std::ssize(shape_); }

  // Whether a step can go between all of `axes` and the first `count`, on dimension `d`.
  bool nests(int64_t d, const Axes& axes, size_t count) const {
    return shards_nest(shape_[d], size_of(first(axes, count)), size_of(axes), facts_);
  }

  // How many axes of dimension `d` have to leave it before any can be added.
  size_t surplus(int64_t d) const {
    const Axes& held = now_.dims[d].axes;
    const Axes& wanted = goal_.dims[d].axes;
    size_t kept = common_length(held, wanted);
    while (!nests(d, held, kept) || !nests(d, wanted, kept)) --kept;
    return held.size() - kept;
  }

  // The longest run of axes that can be added to dimension `d` next and passes `test`.
  Axes next_axes(int64_t d, const std::function<bool(const Axes&)>& test) const {
    if (surplus(d) > 0) return {};
    const size_t held = now_.dims[d].axes.size();
    const Axes& wanted = goal_.dims[d].axes;
    for (size_t count = wanted.size(); count > held; --count) {
      Axes run = after(first(wanted, count), held);
      if (nests(d, wanted, count) && test(run)) return run;
    }
    return {};
  }

  bool must_reduce(const Axis& axis) const {
    return contains(now_.partial, axis) &&
           (now_.reducer != goal_.reducer || !contains(goal_.partial, axis));
  }

  bool split_by(Kind kind, const std::function<bool(const Axis&)>& is_ready) {
    for (int64_t d = 0; d < rank(); ++d) {
      const Axes run =
          next_axes(d, [&](const Axes& axes) { return std::ranges::all_of(axes, is_ready); });
      if (!run.empty()) return take({.kind = kind, .over = run, .to = d});
    }
    return false;
  }

  bool slice() {
    return split_by(Kind::Slice, [&](const Axis& axis) { return now_.can_take(axis); });
  }

  bool reduce_scatter() {
    return split_by(Kind::ReduceScatter, [&](const Axis& axis) { return must_reduce(axis); });
  }

  bool all_to_all() {
    for (int64_t from = 0; from < rank(); ++from) {
      const Axes& held = now_.dims[from].axes;
      const size_t spare = surplus(from);
      const auto can_leave = [&](const Axes& run) {
        return run.size() <= spare && after(held, held.size() - run.size()) == run &&
               nests(from, held, held.size() - run.size());
      };
      for (int64_t to = 0; to < rank() && spare > 0; ++to) {
        const Axes run = next_axes(to, can_leave);
        if (!run.empty()) return take({Kind::AllToAll, run, from, to});
      }
    }
    return false;
  }

  bool all_reduce() {
    Axes over = now_.partial;
    std::erase_if(over, [&](const Axis& axis) { return !must_reduce(axis); });
    return !over.empty() && take({Kind::AllReduce, over});
  }

  // Gathers as little as it can, since that may clear the way for a cheaper step. An axis that no
  // dimension wants goes before one that an all-to-all might yet move.
  bool all_gather() {
    std::optional<int64_t> chosen;
    for (int64_t d = 0; d < rank(); ++d) {
      if (surplus(d) == 0) continue;
      if (!chosen || (is_unwanted_last(d) && !is_unwanted_last(*chosen))) chosen = d;
    }
    if (!chosen) return false;
    const Axes& held = now_.dims[*chosen].axes;
    size_t kept = held.size() - 1;
    while (!nests(*chosen, held, kept)) --kept;
    return take({.kind = Kind::AllGather, .over = after(held, kept), .from = *chosen});
  }

  bool is_unwanted_last(int64_t d) const { return goal_.can_take(now_.dims[d].axes.back()); }

  bool take(Step step) {
    step.operand = now_;
    if (step.from != Step::kNone) {
      Axes& held = now_.dims[step.from].axes;
      held.resize(held.size() - step.over.size());
    }
    if (step.to != Step::kNone)
      now_.dims[step.to].axes = joined(now_.dims[step.to].axes, step.over);
    std::erase_if(now_.partial, [&](const Axis& axis) { return contains(step.over, axis); });
    if (now_.partial.empty()) now_.reducer = Reducer::Sum;

    if (step.kind == Kind::AllGather && !plan_.empty() && plan_.back().kind == step.kind &&
        plan_.back().from == step.from) {
      plan_.back().over = joined(step.over, plan_.back().over);
    } else {
      plan_.push_back(std::move(step));
    }
    return true;
  }

  const Shape& shape_;
  Sharding now_;
  const Sharding& goal_;
  const Facts& facts_;
  std::vector<Step> plan_;
};

// What a ring algorithm sends, in units of the operand's shard.
double shards_sent(const Step& step) {
  const auto n = static_cast<double>(size_of(step.over));
  switch (step.kind) {
    case Kind::AllGather: return n - 1;
    case Kind::AllReduce: return 2 * (n - 1) / n;
    case Kind::ReduceScatter:
    case Kind::AllToAll: return (n - 1) / n;
    case Kind::Slice:
    case Kind::Unreduce: break;
  }
  return 0;
}

}  // namespace

bool shards_nest(const SymInt& size, int64_t coarse, int64_t fine, const Facts& facts) {
  return coarse == 1 || ceildiv(size, coarse) == ceildiv(size, fine) * (fine / coarse) ||
         facts.proves_multiple(size, fine);
}

std::vector<Step> plan_redistribution(const Shape& shape, const Sharding& from, const Sharding& to,
                                      const Facts& facts) {
  if (from == to) return {};
  return Planner(shape, from, to, facts).run();
}

double shard_bytes(const Type& type, const Sharding& layout, const Bindings& sizes) {
  double bytes = byte_width(type.dtype);
  for (const SymInt& size : layout.shard_shape(type.shape)) {
    bytes *= static_cast<double>(size.evaluate(sizes));
  }
  return bytes;
}

double bytes_sent(const std::vector<Step>& plan, const Type& type, const Bindings& sizes) {
  double bytes = 0;
  for (const Step& step : plan) bytes += shards_sent(step) * shard_bytes(type, step.operand, sizes);
  return bytes;
}

}  // namespace meshloom::distributed
