// The collectives of the runtime split and join contiguous blocks. So the dimensions that gain axes
// are cut into a block for each member, the blocks are stacked and sent, and those that arrive are
// joined along the dimensions that lose axes. An uneven dimension is padded or repacked to a whole
// number of blocks before it is cut, and the reverse after it is joined.
#include "passes/distributed/local_step.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "passes/distributed/axes.h"
#include "passes/distributed/repack.h"
#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/rearrange.h"

namespace meshloom::distributed {
namespace {

using Kind = Step::Kind;

Extents sorting_order(const Extents& keys) {
  Extents order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return keys[i]; });
  return order;
}

// Who sends to whom in a permute. A device that has the right shard already is paired with itself.
void add_pairs(const Step& step, Attrs& attrs) {
  const auto shard_of = [](const Sharding& layout) {
    Axes all;
    for (const Sharding::Dim& dim : layout.dims) all = joined(std::move(all), dim.axes);
    return [axes = device_axes(all)](int64_t rank) { return runtime::coordinate(axes, rank); };
  };
  const auto held = shard_of(step.operand);
  const auto wanted = shard_of(step.result);
  const std::vector<int64_t> ranks = runtime::group_of(device_axes(step.over), 0);
  std::multimap<int64_t, int64_t> senders;  // by the shard that they hold
  for (int64_t i = 0; i < std::ssize(ranks); ++i) {
    if (held(ranks[i]) != wanted(ranks[i])) senders.emplace(held(ranks[i]), i);
  }
  Shape sources;
  Shape targets;
  for (int64_t i = 0; i < std::ssize(ranks); ++i) {
    const int64_t shard = wanted(ranks[i]);
    const bool has_it = held(ranks[i]) == shard;
    sources.emplace_back(has_it ? i : senders.extract(senders.lower_bound(shard)).mapped());
    targets.emplace_back(i);
  }
  attrs["sources"] = sources;
  attrs["targets"] = targets;
}

class StepLowering {
 public:
  StepLowering(Builder& builder, const Shape& shape, const Step& step, const std::string& reason,
               const Facts& facts)
      : builder_(builder),
        shape_(shape),
        step_(step),
        reason_(reason),
        facts_(facts),
        block_(step.operand.shard_shape(shape)),
        result_(step.result.shard_shape(shape)) {
    for (size_t d = 0; d < shape.size(); ++d) {
      lost_.push_back(step.lost(d));
      gained_.push_back(step.gained(d));
      if (!gained_[d].empty()) block_[d] = result_[d];
    }
  }

  Value run(Value shard) {
    switch (step_.kind) {
      case Kind::AllReduce:
      case Kind::Permute: return communicate(shard);
      case Kind::Slice: return keep_block(shard);
      case Kind::ReduceScatter: return communicate(stack(pad(shard)));
      case Kind::AllGather: return trim(unstack(communicate(shard)));
      case Kind::AllToAll: return trim(unstack(communicate(stack(pad(shard)))));
      case Kind::Unreduce: break;
    }
    return trim(surround(shard));
  }

 private:
  // A shard seen with a dimension for each run of the group's axes, before the block that it
  // counts.
  struct Unfolded {
    Shape shape;
    Extents places;  // rise in the order in which a stack has these dimensions
  };

  int64_t rank() const { return std::ssize(shape_); }

  Shape blocks_along(const std::vector<Axes>& axes) const {
    Shape shape = block_;
    for (int64_t d = 0; d < rank(); ++d) shape[d] = shape[d] * size_of(axes[d]);
    return shape;
  }

  Unfolded unfold(const std::vector<Axes>& axes) const {
    Unfolded view;
    for (int64_t d = 0; d < rank(); ++d) {
      for (const Axis& axis : axes[d]) {
        const int64_t place = std::ranges::find(step_.over, axis) - step_.over.begin();
        if (view.places.empty() || view.places.back() != place - 1) {
          view.shape.emplace_back(1);
          view.places.emplace_back();
        }
        view.shape.back() = view.shape.back() * axis.size;
        view.places.back() = place;
      }
      view.shape.push_back(block_[d]);
      view.places.push_back(std::ssize(step_.over) + d);
    }
    return view;
  }

  Value stack(Value shard) {
    const Unfolded view = unfold(gained_);
    Shape stacked = block_;
    stacked[0] = stacked[0] * size_of(step_.over);
    return rearrange(builder_, shard, view.shape, sorting_order(view.places), stacked);
  }

  Value unstack(Value stack) {
    const Unfolded view = unfold(lost_);
    const Extents order = sorting_order(view.places);
    Shape stacked;
    for (const int64_t d : order) stacked.push_back(view.shape[d]);
    return rearrange(builder_, stack, stacked, sorting_order(order), blocks_along(lost_));
  }

  Value communicate(Value value) {
    Attrs attrs = attrs_of(step_, reason_);
    if (step_.kind == Kind::Permute) add_pairs(step_, attrs);
    for (const AttrSpec& spec : op_of(step_.kind)->attrs) {
      if (spec.kind == AttrKind::Int && !spec.optional) attrs[spec.name] = SymInt(0);
    }
    return builder_.add(*op_of(step_.kind), {value}, std::move(attrs))[0];
  }

  bool nests(int64_t d) const {
    const int64_t before = size_of(step_.operand.dims[d].axes);
    const int64_t after = size_of(step_.result.dims[d].axes);
    return shards_nest(shape_[d], std::min(before, after), std::max(before, after), facts_);
  }

  Value repack_to(Value shard, int64_t d, const SymInt& chunk) {
    const bool grows = !gained_[d].empty();
    const Sharding& coarse = grows ? step_.operand : step_.result;
    const std::string reason = fmt::format("{}{}the uneven shards of dimension {} are repacked",
                                           reason_, reason_.empty() ? "" : ", and ", d);
    const Sharding group = group_over(coarse.mesh, merged(coarse.dims[d].axes));
    return repack(builder_, shard, {d, shape_[d], group, chunk, grows, reason}, facts_);
  }

  Value pad(Value shard) {
    const Shape padded = blocks_along(gained_);
    for (int64_t d = 0; d < rank(); ++d) {
      const SymInt size = builder_.type_of(shard).shape[d];
      if (size == padded[d]) continue;
      shard = nests(d) ? padded_slice_along(builder_, shard, d, 0, padded[d], size)
                       : repack_to(shard, d, padded[d]);
    }
    return shard;
  }

  Value trim(Value shard) {
    for (int64_t d = 0; d < rank(); ++d) {
      shard = nests(d) || lost_[d].empty() ? slice_along(builder_, shard, d, 0, result_[d])
                                           : repack_to(shard, d, result_[d]);
    }
    return shard;
  }

  Value keep_block(Value shard) {
    const int64_t d = std::ranges::find(gained_, step_.over) - gained_.begin();
    const SymInt padded = blocks_along(gained_)[d];
    if (!nests(d)) shard = repack_to(shard, d, padded);
    const SymInt size = builder_.type_of(shard).shape[d];
    const SymInt start = coordinate_of(merged(step_.over)) * block_[d];
    const bool in_bounds =
        size == padded || facts_.proves_multiple(shape_[d], size_of(step_.result.dims[d].axes));
    return in_bounds ? slice_along(builder_, shard, d, start, block_[d])
                     : padded_slice_along(builder_, shard, d, start, block_[d], size);
  }

  // Puts the block in its place among blocks of the identity. Of its replicas, the first counts.
  Value surround(Value shard) {
    const tir::Buffer x{"x", builder_.type_of(shard).dtype, block_};
    const auto element = [&](std::vector<SymInt> at) {
      std::vector<tir::Expr> tests;
      Axes replicas = step_.over;
      for (int64_t d = 0; d < rank(); ++d) {
        if (lost_[d].empty()) continue;
        std::erase_if(replicas, [&](const Axis& axis) { return contains(lost_[d], axis); });
        at[d] = at[d] - coordinate_of(merged(lost_[d])) * block_[d];
        tests.push_back(tir::less(-1, at[d]));
        tests.push_back(tir::less(at[d], block_[d]));
      }
      if (!replicas.empty()) tests.push_back(tir::less(coordinate_of(merged(replicas)), 1));
      return tir::choose(tir::all_of(tests), x.at(at),
                         tir::constant(neutral(step_.result.reducer, x.dtype)));
    };
    return builder_.call_kernel(tir::block_kernel("unreduce", {x}, blocks_along(lost_), element),
                                {shard});
  }

  Builder& builder_;
  const Shape& shape_;
  const Step& step_;
  const std::string& reason_;
  const Facts& facts_;
  Shape block_;
  const Shape result_;
  std::vector<Axes> lost_;  // by dimension
  std::vector<Axes> gained_;
};

}  // namespace

Value lower_step(Builder& builder, Value shard, const Shape& shape, const Step& step,
                 const std::string& reason, const Facts& facts) {
  if (size_of(step.over) == 1) return shard;
  return StepLowering(builder, shape, step, reason, facts).run(shard);
}

const OpDef* op_of(Kind kind) {
  switch (kind) {
    case Kind::Slice: return &kReplicaToShard;
    case Kind::ReduceScatter: return &kReduceScatter;
    case Kind::AllToAll: return &kAllToAll;
    case Kind::AllReduce: return &kAllReduce;
    case Kind::AllGather: return &kAllGather;
    case Kind::Permute: return &kPermute;
    case Kind::Unreduce: break;
  }
  return nullptr;
}

Attrs attrs_of(const Step& step, const std::string& reason) {
  Attrs attrs{{"over", group_over(step.operand.mesh, merged(step.over))}};
  if (!reason.empty()) attrs["reason"] = reason;
  if (step.reduces() && step.operand.reducer != Reducer::Sum) {
    attrs["reducer"] = std::string(name_of(step.operand.reducer));
  }
  return attrs;
}

}  // namespace meshloom::distributed
