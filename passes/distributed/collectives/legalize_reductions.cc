// LegalizeReductions rewrites, for a GPU, the reductions that NCCL cannot be trusted with. It has
// no 16-bit integers, and its maxima and minima of floats may lose a NaN or the sign of a zero.
#include "passes/pass.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/formulas/formula.h"

namespace meshloom::distributed {
namespace {

using formulas::Formula;

// Turns the bits of floats into signed integers in the same order, and back. Zero stays zero, so a
// device that gets nothing has +0.
Formula reordered(Formula bits) {
  const Formula magnitude = bits.with_bits(Scalar::highest(bits.dtype()).bits);
  return select(bits < 0, bits ^ magnitude, bits);
}

// A NaN gets the key that beats all others, which is itself the key of a NaN.
Formula key_of(Formula x, Reducer reducer) {
  const DType dtype = signed_of(x.dtype());
  const Formula bits = x.bitcast(dtype);
  const Scalar winner = reducer == Reducer::Max ? Scalar::highest(dtype) : Scalar::lowest(dtype);
  return select(differs(x, x), bits.with_bits(winner.bits), reordered(bits));
}

Replacement legalize(Builder& builder, const OpCall& call, Value operand) {
  const runtime::Collective collective = collective_of(call);
  if (!runtime::reduces(collective.kind)) return std::nullopt;
  const auto reduced = [&](Formula x) {
    return Formula{&builder, builder.add(call.op, {x.value}, call.attrs)[0]};
  };
  const Formula x{&builder, operand};
  const DType dtype = collective.dtype;
  if (dtype == DType::I16 || dtype == DType::U16)
    return {{reduced(x.as(DType::I32)).as(dtype).value}};
  const Reducer reducer = collective.reducer;
  if (!is_float(dtype) || (reducer != Reducer::Max && reducer != Reducer::Min)) return std::nullopt;
  const DType wide = accumulator_of(dtype);
  return {{reordered(reduced(key_of(x.as(wide), reducer))).bitcast(wide).as(dtype).value}};
}

FunctionPtr legalize_in(const Function& body) {
  return rewrite(body,
                 [&](Builder& builder, const Node& node, const auto& operands) -> Replacement {
                   if (!is_collective(*node.op) || operands.empty()) return std::nullopt;
                   return legalize(builder, OpCall::of(body, node), operands[0]);
                 });
}

Module legalize_reductions(const Module& module, const PassContext& context) {
  Module result = module;
  if (context.target.kind != tir::Target::Kind::Cuda || module.meshes.empty()) return result;
  for (FunctionPtr& function : result.functions) function = map_bodies(*function, legalize_in);
  return result;
}

const RegisterPass kRegister{{
    .name = "LegalizeReductions",
    .summary = "For a GPU, reduces 16-bit integers, and the extremes of floats, as wide integers.",
    .needs = {"LowerDistIR"},
    .run = legalize_reductions,
    .until = {"FuseOps"},
}};

}  // namespace
}  // namespace meshloom::distributed
