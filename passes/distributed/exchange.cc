// Dimensions are exchanged one after another. The later ones send parts of the earlier views, so
// the corners of a halo arrive with no permute of their own.
#include "passes/distributed/exchange.h"

#include <algorithm>
#include <numeric>

#include "passes/distributed/exchange_plan.h"
#include "passes/distributed/halo.h"
#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

using tir::Expr;
using Indices = std::vector<SymInt>;

Type resized(Type type, int64_t dim, const SymInt& size) {
  type.shape[dim] = size;
  return type;
}

std::string reason_for(const std::string& title, const Axes& axes) {
  return fmt::format("{} reads across the shards of a dimension split over {}", title, join(axes));
}

Value view_with_halos(Builder& builder, Value shard, const Reach& reach, const MeshPtr& mesh,
                      const std::string& title, const Facts& facts) {
  const Type type = builder.type_of(shard);
  const int64_t before = (*reach.halos)[0];
  std::vector<Value> sides;
  std::vector<tir::Buffer> inputs;
  for (const bool follows : {false, true}) {
    const Halo halo{reach.dim, (*reach.halos)[follows ? 1 : 0], follows,
                    group_over(mesh, reach.axes), reason_for(title, reach.axes)};
    sides.push_back(extend_by(builder, shard, halo, facts));
    inputs.push_back({follows ? "right" : "left", type.dtype, builder.type_of(sides.back()).shape});
  }
  const auto element = [&](const Indices& at) {
    const Expr zero = tir::constant(type.dtype, 0);
    Indices right = at;
    Indices left = at;
    const SymInt& in_shard = right[reach.dim] = at[reach.dim] - before;
    left[reach.dim] = in_shard + inputs[0].shape[reach.dim] - type.shape[reach.dim];
    return tir::choose(
        tir::less(in_shard, 0),
        tir::choose(tir::less(-1, left[reach.dim]), inputs[0].at(left), zero),
        tir::choose(tir::less(in_shard, inputs[1].shape[reach.dim]), inputs[1].at(right), zero));
  };
  const Shape shape = resized(type, reach.dim, reach.width).shape;
  return builder.call_kernel(tir::block_kernel("view", inputs, shape, element), sides);
}

// Reaches that share their permutes. A message is cut from the pool, which is the positions that
// the device holds of all their operands, end to end.
struct Batch {
  struct Part {
    const Reach* reach;  // the first that reads it
    int64_t chunk;       // of the shard
    Range in_pool;
  };

  int64_t dim;
  Axes axes;
  Type slab;  // of one position
  std::vector<Part> parts;
  std::vector<const Reach*> reaches;
  std::vector<size_t> part_of;  // by reach

  void add(const Reach& reach, int64_t chunk, const std::vector<Value>& values) {
    const auto is_same = [&](const Part& part) {
      return values[part.reach->operand] == values[reach.operand] &&
             part.reach->step == reach.step && part.reach->phase == reach.phase;
    };
    reaches.push_back(&reach);
    part_of.push_back(std::ranges::find_if(parts, is_same) - parts.begin());
    if (part_of.back() < parts.size()) return;
    const int64_t begin = parts.empty() ? 0 : parts.back().in_pool.end;
    parts.push_back({&reach, chunk, {begin, begin + ceildiv(chunk, reach.step).constant()}});
  }

  std::vector<Need> needs() const {
    std::vector<Need> found;
    for (size_t view = 0; view < reaches.size(); ++view) {
      const Reach& reach = *reaches[view];
      const Part& part = parts[part_of[view]];
      for (int64_t target = 0; target < size_of(axes); ++target) {
        const int64_t end =
            std::min(reach.needed[target].end, reach.positions_before(reach.size.constant()));
        for (int64_t at = std::max<int64_t>(reach.needed[target].begin, 0); at < end;) {
          const int64_t source = (reach.phase + reach.step * at) / part.chunk;
          const int64_t shift = part.in_pool.begin - reach.positions_before(source * part.chunk);
          const int64_t next = std::min(end, reach.positions_before((source + 1) * part.chunk));
          found.push_back(
              {source, target, {at + shift, next + shift}, view, at - reach.starts[target]});
          at = next;
        }
      }
    }
    return found;
  }

  ExchangePlan plan() const {
    return plan_exchange(parts.back().in_pool.end, size_of(axes), reaches.size(), needs());
  }
};

// Of the reaches without halos. `action` may replace `values`, which tell equal operands apart from
// others.
void for_each_batch(std::vector<Type> shards, const std::vector<Value>& values,
                    const std::vector<Reach>& reaches,
                    const std::function<void(const Batch&)>& action) {
  for (auto reach = reaches.begin(); reach != reaches.end();) {
    std::vector<Batch> batches;
    for (const int64_t dim = reach->dim; reach != reaches.end() && reach->dim == dim; ++reach) {
      if (reach->halos) continue;
      Type& shard = shards[reach->operand];
      const Type slab = resized(shard, dim, 1);
      auto batch = std::ranges::find_if(batches, [&](const Batch& other) {
        return other.slab == slab && other.axes == reach->axes;
      });
      if (batch == batches.end()) batch = batches.insert(batch, {dim, reach->axes, slab});
      batch->add(*reach, std::exchange(shard.shape[dim], reach->width).constant(), values);
    }
    std::ranges::for_each(batches, action);
  }
}

class Exchange {
 public:
  Exchange(Builder& builder, const Batch& batch, const std::vector<Value>& shards)
      : builder_(builder), batch_(batch), plan_(batch.plan()) {
    for (const Batch::Part& part : batch.parts)
      held_.push_back(positions_in(shards[part.reach->operand], part));
  }

  void send(const MeshPtr& mesh, const std::string& title) {
    if (plan_.rounds.empty()) return;
    const Value pool = held_.size() == 1
                           ? held_[0]
                           : builder_.op("concatenate", held_, {{"dim", SymInt(batch_.dim)}});
    const std::string reason = reason_for(title, batch_.axes);
    for (const Round& round : plan_.rounds) {
      Extents starts(size_of(batch_.axes), round.messages[0].start);
      Shape sources;
      Shape targets;
      for (const Round::Message& message : round.messages) {
        starts[message.source] = message.start;
        sources.emplace_back(message.source);
        targets.emplace_back(message.target);
      }
      const Value sent =
          slice_along(builder_, pool, batch_.dim, entry_of(starts, batch_.axes), round.width);
      received_.push_back(builder_.add(kPermute, {sent},
                                       {{"over", group_over(mesh, batch_.axes)},
                                        {"sources", sources},
                                        {"targets", targets},
                                        {"reason", reason}})[0]);
    }
  }

  Value view(size_t v) {
    const int64_t width = batch_.reaches[v]->width.constant();
    const Range own = batch_.parts[batch_.part_of[v]].in_pool;
    std::vector<Value> operands;
    std::vector<tir::Buffer> inputs;
    std::vector<const Origins*> origins;
    std::vector<SymInt> shifts;
    int64_t covered = 0;
    for (size_t b = 0; b < plan_.origins[v].size(); ++b) {
      const Origins& from = plan_.origins[v][b];
      if (std::ranges::all_of(from, is_unused)) continue;
      operands.push_back(b == 0 ? held_[batch_.part_of[v]] : received_[b - 1]);
      inputs.push_back({b == 0 ? "own" : fmt::format("received{}", b), batch_.slab.dtype,
                        builder_.type_of(operands.back()).shape});
      origins.push_back(&from);
      shifts.push_back(shift_of(from) - (b == 0 ? own.begin : 0));
      for (const Origin& origin : from) covered += origin.at.size();
    }
    const Shape shape = resized(batch_.slab, batch_.dim, width).shape;
    if (inputs.size() == 1 && inputs[0].shape == shape && shifts[0] == 0) return operands[0];
    const auto element = [&](const Indices& at) {
      // If the view has no gap, an element that is in no other buffer is in the first.
      std::optional<Expr> found;
      if (covered < width * size_of(batch_.axes)) found = tir::constant(batch_.slab.dtype, 0);
      for (size_t i = 0; i < inputs.size(); ++i) {
        Indices from = at;
        from[batch_.dim] = at[batch_.dim] + shifts[i];
        const Expr here = inputs[i].at(from);
        found =
            found ? tir::choose(is_inside(at[batch_.dim], width, *origins[i]), here, *found) : here;
      }
      return *found;
    };
    return builder_.call_kernel(tir::block_kernel("view", inputs, shape, element), operands);
  }

 private:
  using Origins = std::vector<Origin>;  // by device

  static bool is_unused(const Origin& origin) { return origin.at.size() == 0; }

  // Every step-th element of the shard.
  Value positions_in(Value shard, const Batch::Part& part) {
    const Reach& reach = *part.reach;
    if (reach.step == 1) return shard;
    const tir::Buffer x{"x", batch_.slab.dtype, builder_.type_of(shard).shape};
    const SymInt first = mod(reach.phase - part.chunk * coordinate_of(reach.axes), reach.step);
    const auto element = [&](Indices at) {
      SymInt& index = at[reach.dim] = first + reach.step * at[reach.dim];
      if (part.chunk % reach.step != 0) index = min(index, part.chunk - 1);
      return x.at(at);
    };
    const Shape shape = resized(batch_.slab, reach.dim, part.in_pool.size()).shape;
    return builder_.call_kernel(tir::block_kernel("stride", {x}, shape, element), {shard});
  }

  SymInt shift_of(const Origins& origins) const {
    const int64_t any = std::ranges::find_if_not(origins, is_unused)->shift;
    Extents shifts;
    for (const Origin& origin : origins) shifts.push_back(is_unused(origin) ? any : origin.shift);
    return entry_of(shifts, batch_.axes);
  }

  Expr is_inside(const SymInt& position, int64_t width, const Origins& origins) const {
    Extents begins;
    Extents ends;
    for (const Origin& origin : origins) {
      begins.push_back(origin.at.begin);
      ends.push_back(origin.at.end);
    }
    const SymInt begin = entry_of(begins, batch_.axes);
    const SymInt end = entry_of(ends, batch_.axes);
    std::vector<Expr> tests;
    if (begin != 0) tests.push_back(tir::less(begin, position + 1));
    if (end != width) tests.push_back(tir::less(position, end));
    return tir::all_of(tests);
  }

  Builder& builder_;
  const Batch& batch_;
  const ExchangePlan plan_;
  std::vector<Value> held_;      // by part
  std::vector<Value> received_;  // by round
};

}  // namespace

std::vector<Value> exchange(Builder& builder, std::vector<Value> shards,
                            const std::vector<Reach>& reaches, const MeshPtr& mesh,
                            const std::string& title, const Facts& facts) {
  for (const Reach& reach : reaches) {
    Value& shard = shards[reach.operand];
    if (reach.halos) shard = view_with_halos(builder, shard, reach, mesh, title, facts);
  }
  for_each_batch(builder.function().types_of(shards), shards, reaches, [&](const Batch& batch) {
    Exchange exchange(builder, batch, shards);
    exchange.send(mesh, title);
    for (size_t v = 0; v < batch.reaches.size(); ++v)
      shards[batch.reaches[v]->operand] = exchange.view(v);
  });
  return shards;
}

ExchangeCost cost_of_exchange(std::vector<Type> shards, const std::vector<Reach>& reaches,
                              const Bindings& sizes) {
  std::vector<Value> distinct(shards.size());
  std::iota(distinct.begin(), distinct.end(), 0);
  ExchangeCost cost;
  for (const Reach& reach : reaches) {
    if (!reach.halos) continue;
    Type& shard = shards[reach.operand];
    const Type sent = resized(shard, reach.dim, reach.width - shard.shape[reach.dim]);
    cost.received = cost.sent += static_cast<double>(sent.bytes().evaluate(sizes));
    shard.shape[reach.dim] = reach.width;
  }
  for_each_batch(std::move(shards), distinct, reaches, [&](const Batch& batch) {
    const auto slab = static_cast<double>(batch.slab.bytes().evaluate(sizes));
    for (const Round& round : batch.plan().rounds)
      cost.sent += slab * static_cast<double>(round.width);
    Extents received(size_of(batch.axes));
    for (const Need& need : batch.needs()) {
      if (need.source != need.target) received[need.target] += need.from.size();
    }
    cost.received += slab * static_cast<double>(std::ranges::max(received));
  });
  return cost;
}

}  // namespace meshloom::distributed
