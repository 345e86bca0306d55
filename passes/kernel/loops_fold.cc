// The loops that reduce along the lanes.
#include <algorithm>

#include "passes/kernel/loops.h"

namespace meshloom {
namespace {

using tir::Body;

constexpr int64_t kMaxWays = 4;

}  // namespace

tir::Expr accumulate(Reducer reducer, const tir::Expr& total, const tir::Expr& term) {
  if (const auto* scope = term.as<tir::Let>()) {
    return tir::let(scope->bindings, accumulate(reducer, total, scope->body));
  }
  const auto* product = term.as<tir::Apply>();
  const bool fuses = reducer == Reducer::Sum && is_float(term.dtype()) &&
                     !is_narrow_float(term.dtype()) && product != nullptr &&
                     product->prim == tir::Prim::Mul;
  return fuses ? tir::call(tir::Prim::Fma, {product->args[0], product->args[1], total})
               : tir::combine(reducer, total, term);
}

// Several vectors of partial results, so that each step need not wait for the one before.
tir::Expr Loops::fold(Body& body, Reducer reducer, const Shape& extents, const Term& term) {
  const DType dtype = term(Indices(extents.size())).dtype();
  const SymInt& length = extents.back();
  const int64_t ways = std::clamp<int64_t>(
      length.is_constant() ? length.constant() / lanes() : kMaxWays, 1, kMaxWays);
  const tir::Buffer partial = buffer("partial", dtype, {ways, lanes()});
  const auto add = [&](Indices at, const SymInt& way, const SymInt& start, const SymInt& count) {
    at.emplace_back();
    return Body{one_vector(count, [&](const SymInt& lane) {
      at.back() = start + lane;
      return Body{
          store(partial, {way, lane}, accumulate(reducer, partial.at({way, lane}), term(at)))};
    })};
  };
  const auto each_way = [&](int64_t first, const AtPoint& at_lane) {
    return unrolled("way", ways - first, [&](const SymInt& way) {
      return Body{
          one_vector(lanes(), [&](const SymInt& lane) { return at_lane({first + way, lane}); })};
    });
  };
  const SymInt steps = floordiv(length, ways * lanes());
  const SymInt whole = floordiv(length, lanes());
  const auto row = [&](const Indices& at) {
    const auto step = [&](const SymInt& v) {
      return Body{unrolled("way", ways, [&](const SymInt& way) {
        return add(at, way, (v * ways + way) * lanes(), lanes());
      })};
    };
    const auto spare = [&](const SymInt& v) {
      return add(at, 0, (steps * ways + v) * lanes(), lanes());
    };
    Body loops{serial("v", steps, step), serial("v", whole - steps * ways, spare)};
    append(loops, add(at, ways - 1, whole * lanes(), mod(length, lanes())));
    return loops;
  };
  append(body,
         {tir::stmt(tir::Allocate{partial, tir::Scope::Local}),
          each_way(0,
                   [&](const Indices& at) {
                     return Body{store(partial, at, tir::constant(identity_of(reducer, dtype)))};
                   }),
          nest("k", {extents.begin(), extents.end() - 1}, row), each_way(1, [&](const Indices& at) {
            return Body{store(partial, {0, at[1]},
                              tir::combine(reducer, partial.at({0, at[1]}), partial.at(at)))};
          })});
  const tir::Iter lane = iter("part", lanes());
  return let(body, std::string(name_of(reducer)),
             tir::reduce(reducer, {lane}, partial.at({0, lane.index()})));
}

}  // namespace meshloom
