// Along a split dimension, each device scans its shard and then takes in the totals of those
// before.
#include "relax_like/ops/cumulative.h"
#include "passes/distributed/axes.h"
#include "passes/distributed/ruled/shard_code.h"
#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/compose.h"
#include "relax_like/ops/reduce.h"

namespace meshloom::distributed {
namespace {

using Indices = std::vector<SymInt>;

int factor_of(const SplitCall& op) {
  return op.split.rule->operands[0][dimension_or_last(op.call)];
}

std::vector<Value> build(Builder& b, const SplitCall& op, std::vector<Value> shards) {
  const int f = factor_of(op);
  if (!op.is_split(f)) return op.apply(b, shards);
  const int64_t dim = dimension_or_last(op.call);
  const bool reverse = is_set(op.call, "reverse");
  const Reducer reducer = cumulative_reducer(op.call);
  const DType dtype = accumulator_of(op.call.operands[0].dtype);
  const Scalar nothing = neutral(reducer, dtype);
  Value x = converted(b, shards[0], dtype);
  if (reverse && op.split.is_padded(f, op.facts)) {
    x = fill_padding(b, x, op.split.rule->operands[0], op.split, f, nothing);
  }
  const Value scanned = op.apply(b, {x})[0];
  const Value total = slice_along(b, scanned, dim, reverse ? 0 : op.split.chunk(f) - 1, 1);
  const Value stack = stack_from_all(b, total, op.split, f, "cumulative runs");

  const tir::Buffer totals{"totals", dtype, b.type_of(stack).shape};
  const auto earlier = [&](Indices at) {
    const tir::Iter shard{"%shard", totals.shape[0]};
    const SymInt own = coordinate_of(merged(op.split.axes[f]));
    const tir::Expr counts =
        reverse ? tir::less(own, shard.index()) : tir::less(shard.index(), own);
    at.insert(at.begin(), shard.index());
    return tir::reduce(reducer, {shard},
                       tir::choose(counts, totals.at(at), tir::constant(nothing)));
  };
  const tir::Buffer carry{"carry", dtype, b.type_of(total).shape};
  const Value carried =
      b.call_kernel(tir::block_kernel("carry", {totals}, carry.shape, earlier), {stack});

  const tir::Buffer own{"own", dtype, b.type_of(scanned).shape};
  const auto element = [&](Indices at) {
    const tir::Expr within = own.at(at);
    at[dim] = 0;
    return tir::cast(op.call.results[0].dtype, tir::combine(reducer, carry.at(at), within));
  };
  return {b.call_kernel(tir::block_kernel("cumulative", {own, carry}, own.shape, element),
                        {scanned, carried})};
}

SymInt bytes_sent(const SplitCall& op) {
  if (!op.is_split(factor_of(op))) return 0;
  const Type& x = op.call.operands[0];
  Type total{accumulator_of(x.dtype), op.split.operand_layout(0).shard_shape(x.shape)};
  total.shape[dimension_or_last(op.call)] = 1;
  return total.bytes() * (size_of(op.split.axes[factor_of(op)]) - 1);
}

const RegisterShardCode kRegister{"cumulative", {build, bytes_sent}};

}  // namespace
}  // namespace meshloom::distributed
