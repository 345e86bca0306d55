#include "passes/distributed/shifted_slices.h"

#include <algorithm>
#include <optional>

#include "passes/distributed/axes.h"
#include "passes/distributed/exchange_plan.h"
#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/distributed.h"
#include "tir/traverse.h"

namespace meshloom::distributed {
namespace {

using tir::Expr;

Expr replace_loads(const Expr& expr, const std::function<Expr(const tir::Load&)>& replace) {
  if (const auto* load = expr.as<tir::Load>()) return replace(*load);
  return tir::map_children(expr, [&](const Expr& child) { return replace_loads(child, replace); });
}

class Exchange {
 public:
  Exchange(Builder& builder, Value shard, const Type& whole, int64_t dim)
      : builder_(builder),
        mesh_(whole.sharding->mesh),
        axes_(merged(whole.sharding->dims[dim].axes)),
        dim_(dim),
        buffers_{shard} {}

  void send(const Round& round) {
    Extents starts(size_of(axes_), round.messages[0].start);
    Shape sources;
    Shape targets;
    for (const Round::Message& message : round.messages) {
      starts[message.source] = message.start;
      sources.emplace_back(message.source);
      targets.emplace_back(message.target);
    }
    const Value sent = slice_along(builder_, buffers_[0], dim_, per_device(starts), round.width);
    const std::string reason = fmt::format(
        "slices cut across the shards of dimension {}, split over {}", dim_, join(axes_));
    buffers_.push_back(builder_.add(kPermute, {sent},
                                    {{"over", group_over(mesh_, axes_)},
                                     {"sources", sources},
                                     {"targets", targets},
                                     {"reason", reason}})[0]);
  }

  Value assemble(const ShiftedSlice& slice, const std::vector<std::vector<Origin>>& origins) {
    tir::Kernel kernel = slice.local;
    tir::Block block = *kernel.only_block();
    const DType dtype = kernel.outputs[0].dtype;
    const tir::Iter iter = *std::ranges::find(block.iters, slice.factor.iter, &tir::Iter::name);
    kernel.inputs.clear();
    std::vector<Value> operands;
    block.value = replace_loads(block.value, [&](const tir::Load& load) {
      // Without padding, an element that is in no other buffer is in the first.
      std::optional<Expr> element;
      if (iter.extent * size_of(axes_) != slice.factor.extent) element = tir::constant(dtype, 0);
      for (size_t b = 0; b < buffers_.size(); ++b) {
        if (std::ranges::all_of(origins[b], is_unused)) continue;
        operands.push_back(buffers_[b]);
        kernel.inputs.push_back(
            {b == 0 ? load.buffer : fmt::format("{}_received{}", load.buffer, b), dtype,
             builder_.type_of(buffers_[b]).shape});
        std::vector<SymInt> at = load.indices;
        at[dim_] = iter.index() + shift_of(origins[b]);
        const Expr here = kernel.inputs.back().at(at);
        element = element ? tir::choose(is_inside(iter, origins[b]), here, *element) : here;
      }
      return *element;
    });
    kernel.body = {tir::stmt(std::move(block))};
    return builder_.call_kernel(std::move(kernel), operands);
  }

 private:
  static bool is_unused(const Origin& origin) { return origin.at.size() == 0; }

  SymInt per_device(const Extents& table) const {
    const bool uniform = std::ranges::count(table, table[0]) == std::ssize(table);
    return uniform ? table[0] : pick(coordinate_of(axes_), table);
  }

  SymInt shift_of(const std::vector<Origin>& origins) const {
    const int64_t any = std::ranges::find_if_not(origins, is_unused)->shift;
    Extents shifts;
    for (const Origin& origin : origins) shifts.push_back(is_unused(origin) ? any : origin.shift);
    return per_device(shifts);
  }

  Expr is_inside(const tir::Iter& iter, const std::vector<Origin>& origins) const {
    Extents begins;
    Extents ends;
    for (const Origin& origin : origins) {
      begins.push_back(origin.at.begin);
      ends.push_back(origin.at.end);
    }
    std::vector<Expr> tests;
    if (per_device(begins) != 0) tests.push_back(tir::less(per_device(begins), iter.index() + 1));
    if (per_device(ends) != iter.extent) tests.push_back(tir::less(iter.index(), per_device(ends)));
    return tir::all_of(tests);
  }

  Builder& builder_;
  const MeshPtr mesh_;
  const Axes axes_;
  const int64_t dim_;
  std::vector<Value> buffers_;  // as in ExchangePlan::origins
};

}  // namespace

std::vector<Value> exchange_slices(Builder& builder, Value shard, const Type& whole, int64_t dim,
                                   const std::vector<ShiftedSlice>& slices) {
  const int64_t size = whole.shape[dim].constant();
  std::vector<Range> ranges;
  for (const ShiftedSlice& slice : slices) {
    const Range range{slice.factor.shift, slice.factor.shift + slice.factor.extent.constant()};
    if (range.begin < 0 || range.end > size) {
      fail("{} reads elements {} to {} of a dimension of size {}", slice.local.name, range.begin,
           range.end - 1, size);
    }
    ranges.push_back(range);
  }
  const ExchangePlan plan = plan_exchange(size, size_of(whole.sharding->dims[dim].axes), ranges);
  Exchange exchange(builder, shard, whole, dim);
  for (const Round& round : plan.rounds) exchange.send(round);
  std::vector<Value> results;
  for (size_t s = 0; s < slices.size(); ++s) {
    results.push_back(exchange.assemble(slices[s], plan.origins[s]));
  }
  return results;
}

}  // namespace meshloom::distributed
