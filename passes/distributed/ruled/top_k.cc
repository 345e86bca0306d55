// Along a split dimension, the best k are among the best k of each shard. These candidates are in
// the order of the shards, and within one in order of merit, so ties still go to the lower index.
#include "passes/distributed/ruled/shard_code.h"
#include "passes/distributed/shard_ops.h"

namespace meshloom::distributed {
namespace {

using Indices = std::vector<SymInt>;

int factor_of(const SplitCall& op) { return op.split.rule->operands[0].back(); }

SymInt candidates_of_a_shard(const SplitCall& op) {
  return min(op.call.attr<SymInt>("k"), op.split.chunk(factor_of(op)));
}

// For floats, the NaN with all bits set.
Scalar worst(DType dtype) {
  return is_float(dtype) ? Scalar{dtype, ~uint64_t{0} >> (64 - 8 * byte_width(dtype))}
                         : Scalar::lowest(dtype);
}

std::vector<Value> build(Builder& b, const SplitCall& op, std::vector<Value> shards) {
  const int f = factor_of(op);
  if (!op.is_split(f)) return op.apply(b, shards);
  const DType dtype = op.call.operands[0].dtype;
  if (op.split.is_padded(f, op.facts)) {
    shards[0] = fill_padding(b, shards[0], op.split.rule->operands[0], op.split, f, worst(dtype));
  }
  const SymInt count = candidates_of_a_shard(op);
  std::vector<Value> stacks = b.add(op.call.op, shards, {{"k", count}});
  for (Value& stack : stacks) stack = stack_from_all(b, stack, op.split, f, "top_k picks");
  const tir::Buffer values{"values", dtype, b.type_of(stacks[0]).shape};
  const tir::Buffer indices{"indices", DType::I32, values.shape};
  const SymInt divisor = max(count, 1);
  const auto in_stack = [&](Indices at) {
    at.insert(at.begin(), floordiv(at.back(), divisor));
    at.back() = mod(at.back(), divisor);
    return at;
  };

  Shape shape = b.type_of(shards[0]).shape;
  shape.back() = values.shape[0] * count;
  const auto candidate = [&](const Indices& at) { return values.at(in_stack(at)); };
  const std::vector<Value> best = op.apply(
      b, {b.call_kernel(tir::block_kernel("candidates", {values}, shape, candidate), {stacks[0]})});

  const tir::Buffer chosen{"chosen", DType::I32, b.type_of(best[1]).shape};
  const auto index = [&](Indices at) {
    const tir::Binding place{"%place", tir::cast(DType::I64, chosen.at(at))};
    at.back() = SymInt::symbol(place.name);
    at = in_stack(at);
    const tir::Expr offset = tir::cast(DType::I32, tir::index(at[0] * op.split.chunk(f)));
    return tir::let({place}, tir::call(tir::Prim::Add, {indices.at(at), offset}));
  };
  return {best[0],
          b.call_kernel(tir::block_kernel("indices", {indices, chosen}, chosen.shape, index),
                        {stacks[1], best[1]})};
}

SymInt bytes_sent(const SplitCall& op) {
  Shape shape = op.split.operand_layout(0).shard_shape(op.call.operands[0].shape);
  shape.back() = candidates_of_a_shard(op);
  const int64_t pair = byte_width(op.call.operands[0].dtype) + byte_width(DType::I32);
  return product(shape) * pair * (size_of(op.split.axes[factor_of(op)]) - 1);
}

const RegisterShardCode kRegister{"top_k", {build, bytes_sent}};

}  // namespace
}  // namespace meshloom::distributed
