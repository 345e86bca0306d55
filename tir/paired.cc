#include "tir/paired.h"

#include <initializer_list>

namespace meshloom::tir {
namespace {

Expr on_bits(Prim prim, const Expr& x, double operand) {
  return call(prim, {bitcast(DType::U32, x), constant(DType::U32, operand)});
}

Expr low_half(const Expr& pair) { return bitcast(DType::F32, on_bits(Prim::ShiftLeft, pair, 16)); }
Expr high_half(const Expr& pair) {
  return bitcast(DType::F32, on_bits(Prim::And, pair, 0xffff0000));
}

const Expr* argument_at(const Expr& expr, std::initializer_list<size_t> path) {
  const Expr* found = &expr;
  for (const size_t position : path) {
    const auto* apply = found->as<Apply>();
    if (apply == nullptr || position >= apply->args.size()) return nullptr;
    found = &apply->args[position];
  }
  return found->dtype() == DType::F32 ? found : nullptr;
}

}  // namespace

Expr pair_of(const Expr& low, const Expr& high) {
  return bitcast(DType::F32,
                 call(Prim::Or, {on_bits(Prim::ShiftRight, low, 16), bitcast(DType::U32, high)}));
}

Expr paired_fma(const Expr& a, const Expr& b, const Expr& sum) {
  return call(Prim::Fma,
              {low_half(a), low_half(b), call(Prim::Fma, {high_half(a), high_half(b), sum})});
}

std::optional<std::array<Expr, 3>> as_paired_fma(const Expr& expr) {
  const Expr* a = argument_at(expr, {0, 0, 0, 0});
  const Expr* b = argument_at(expr, {1, 0, 0, 0});
  const Expr* sum = argument_at(expr, {2, 2});
  if (a == nullptr || b == nullptr || sum == nullptr || paired_fma(*a, *b, *sum) != expr) {
    return std::nullopt;
  }
  return std::array{*a, *b, *sum};
}

}  // namespace meshloom::tir
