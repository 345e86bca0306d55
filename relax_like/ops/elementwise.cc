// Ops whose element depends on the same element of each operand, or on none.
#include <algorithm>
#include <deque>

#include "relax_like/op.h"

namespace meshloom {
namespace {

using tir::Expr;
using Indices = std::vector<SymInt>;

OpDef primitive_op(const tir::PrimInfo& info) {
  const tir::Prim prim = info.prim;
  return {
      .name = std::string(info.name),
      .summary = fmt::format("The operation `{}` on each element.", info.name),
      .arity = info.arity,
      .elementwise = true,
      .infer = [prim](const OpCall& call) -> std::vector<Type> {
        std::vector<DType> dtypes;
        for (const Type& type : call.operands) {
          if (type.shape != call.operands[0].shape) {
            fail("shapes differ: {} and {}", call.operands[0].plain(), type.plain());
          }
          dtypes.push_back(type.dtype);
        }
        return {{tir::result_type(prim, dtypes), call.operands[0].shape}};
      },
      .compute =
          [prim](const OpCall& call, const Indices& at) {
            std::vector<Expr> args;
            for (size_t i = 0; i < call.operands.size(); ++i) args.push_back(call.input(i).at(at));
            return tir::call(prim, std::move(args));
          },
  };
}

const std::deque<OpDef> kPrimitiveOps = [] {
  std::deque<OpDef> ops;
  for (const tir::PrimInfo& info : tir::all_prims()) {
    if (!tir::is_conversion(info.prim)) register_op(ops.emplace_back(primitive_op(info)));
  }
  return ops;
}();

const OpDef kConvert{
    .name = "convert",
    .summary = "Each element as another type.",
    .arity = 1,
    .attrs = {{"dtype", AttrKind::DType}},
    .elementwise = true,
    .infer = [](const OpCall& call) -> std::vector<Type> {
      return {{call.attr<DType>("dtype"), call.operands[0].shape}};
    },
    .compute =
        [](const OpCall& call, const Indices& at) {
          return tir::cast(call.results[0].dtype, call.input(0).at(at));
        },
};

const OpDef kBitcast{
    .name = "bitcast",
    .summary = "The bits of each element as another type of the same width.",
    .arity = 1,
    .attrs = {{"dtype", AttrKind::DType}},
    .elementwise = true,
    .infer = [](const OpCall& call) -> std::vector<Type> {
      const Expr element = tir::constant(call.operands[0].dtype, 0);
      return {{tir::bitcast(call.attr<DType>("dtype"), element).dtype(), call.operands[0].shape}};
    },
    .compute =
        [](const OpCall& call, const Indices& at) {
          return tir::bitcast(call.results[0].dtype, call.input(0).at(at));
        },
};

const OpDef kCopy{
    .name = "copy",
    .summary = "The operand itself.",
    .arity = 1,
    .elementwise = true,
    .infer = [](const OpCall& call) { return std::vector{call.operands[0].plain()}; },
    .compute = [](const OpCall& call, const Indices& at) { return call.input(0).at(at); },
};

const OpDef kIota{
    .name = "iota",
    .summary = "A tensor whose elements are their own index along `dim`.",
    .attrs = {{"dtype", AttrKind::DType}, {"shape", AttrKind::Ints}, {"dim", AttrKind::Int}},
    .infer = [](const OpCall& call) -> std::vector<Type> {
      call.dimension("dim", call.attr<Shape>("shape").size());
      return {{call.attr<DType>("dtype"), call.attr<Shape>("shape")}};
    },
    .compute =
        [](const OpCall& call, const Indices& at) {
          return tir::cast(call.results[0].dtype, tir::index(at[call.dimension("dim", at.size())]));
        },
};

const RegisterOps kRegister{&kConvert, &kBitcast, &kCopy, &kIota};

}  // namespace
}  // namespace meshloom
