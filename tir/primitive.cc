#include "tir/primitive.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/error.h"

namespace meshloom::tir {
namespace {

using enum PrimInfo::Domain;

constexpr auto kPrims = std::to_array<PrimInfo>({
    {Prim::Add, "add", 2, Number, 1},
    {Prim::Sub, "sub", 2, Number, 1},
    {Prim::Mul, "mul", 2, Number, 1},
    {Prim::Div, "div", 2, Number, 8},
    {Prim::Rem, "rem", 2, Number, 100},
    {Prim::Max, "max", 2, Any, 2},
    {Prim::Min, "min", 2, Any, 2},
    {Prim::Neg, "neg", 1, Number, 1},
    {Prim::Abs, "abs", 1, Number, 1},
    {Prim::Pow, "pow", 2, Number, 200},
    {Prim::Exp, "exp", 1, Float, 20},
    {Prim::Expm1, "expm1", 1, Float, 22},
    {Prim::Log, "log", 1, Float, 32},
    {Prim::Log1p, "log1p", 1, Float, 38},
    {Prim::Tanh, "tanh", 1, Float, 25},
    {Prim::Erf, "erf", 1, Float, 36},
    {Prim::Erfc, "erfc", 1, Float, 44},
    {Prim::Lgamma, "lgamma", 1, Float, 200},
    {Prim::Sqrt, "sqrt", 1, Float, 10},
    {Prim::Rsqrt, "rsqrt", 1, Float, 18},
    {Prim::Cbrt, "cbrt", 1, Float, 100},
    {Prim::Tan, "tan", 1, Float, 100},
    {Prim::Atan2, "atan2", 2, Float, 200},
    {Prim::Sin, "sin", 1, Float, 28},
    {Prim::Cos, "cos", 1, Float, 28},
    {Prim::Floor, "floor", 1, Float, 8},
    {Prim::Ceil, "ceil", 1, Float, 8},
    {Prim::RoundEven, "round_even", 1, Float, 8},
    {Prim::Fma, "fma", 3, Number, 1},
    {Prim::And, "and", 2, Bits, 1},
    {Prim::Or, "or", 2, Bits, 1},
    {Prim::Xor, "xor", 2, Bits, 1},
    {Prim::Not, "not", 1, Bits, 1},
    {Prim::ShiftLeft, "shift_left", 2, Integer, 1},
    {Prim::ShiftRight, "shift_right", 2, Integer, 1},
    {Prim::Popcount, "popcount", 1, Integer, 12},
    {Prim::LeadingZeros, "leading_zeros", 1, Integer, 20},
    {Prim::Eq, "eq", 2, Any, 1},
    {Prim::Ne, "ne", 2, Any, 1},
    {Prim::Lt, "lt", 2, Any, 1},
    {Prim::Le, "le", 2, Any, 1},
    {Prim::Gt, "gt", 2, Any, 1},
    {Prim::Ge, "ge", 2, Any, 1},
    {Prim::Select, "select", 3, Any, 1},
    {Prim::Cast, "cast", 1, Any, 1},
    {Prim::Bitcast, "bitcast", 1, Any, 0},
});
static_assert(kPrims.size() == static_cast<size_t>(Prim::Bitcast) + 1);

template <typename T>
bool compare(Prim prim, T a, T b) {
  switch (prim) {
    case Prim::Eq: return a == b;
    case Prim::Ne: return a != b;
    case Prim::Lt: return a < b;
    case Prim::Le: return a <= b;
    case Prim::Gt: return a > b;
    default: return a >= b;
  }
}

bool is_below(double a, double b) { return a < b || (a == b && std::signbit(a)); }

double log_gamma(double x) {
  int sign = 0;  // std::lgamma would write it to a global
  return lgamma_r(x, &sign);
}

// Double has over twice the digits of the narrower types, so rounding its result is exact for the
// arithmetic operations and square roots.
double evaluate_float(Prim prim, double a, double b, double c) {
  switch (prim) {
    case Prim::Add: return a + b;
    case Prim::Sub: return a - b;
    case Prim::Mul: return a * b;
    case Prim::Div: return a / b;
    case Prim::Rem: return std::fmod(a, b);
    case Prim::Max: return is_below(b, a) || std::isnan(a) ? a : b;
    case Prim::Min: return is_below(a, b) || std::isnan(a) ? a : b;
    case Prim::Neg: return -a;
    case Prim::Abs: return std::abs(a);
    case Prim::Pow: return std::pow(a, b);
    case Prim::Exp: return std::exp(a);
    case Prim::Expm1: return std::expm1(a);
    case Prim::Log: return std::log(a);
    case Prim::Log1p: return std::log1p(a);
    case Prim::Tanh: return std::tanh(a);
    case Prim::Erf: return std::erf(a);
    case Prim::Erfc: return std::erfc(a);
    case Prim::Lgamma: return log_gamma(a);
    case Prim::Sqrt: return std::sqrt(a);
    case Prim::Rsqrt: return 1 / std::sqrt(a);
    case Prim::Cbrt: return std::cbrt(a);
    case Prim::Tan: return std::tan(a);
    case Prim::Atan2: return std::atan2(a, b);
    case Prim::Sin: return std::sin(a);
    case Prim::Cos: return std::cos(a);
    case Prim::Floor: return std::floor(a);
    case Prim::Ceil: return std::ceil(a);
    case Prim::RoundEven: return std::nearbyint(a);
    case Prim::Fma: return std::fma(a, b, c);
    default: broken("the operation is defined on floats");
  }
}

uint64_t power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

// Works on sign-extended bits, whose unsigned arithmetic wraps as the result must.
uint64_t evaluate_integer(Prim prim, DType dtype, uint64_t a, uint64_t b, uint64_t c) {
  const bool is_signed = is_signed_integer(dtype);
  const uint64_t width = bit_width(dtype);
  const auto sa = static_cast<int64_t>(a);
  const auto sb = static_cast<int64_t>(b);
  const bool a_is_less = is_signed ? sa < sb : a < b;
  switch (prim) {
    case Prim::Add: return a + b;
    case Prim::Sub: return a - b;
    case Prim::Mul: return a * b;
    case Prim::Div:
      if (b == 0) return ~uint64_t{0};
      if (!is_signed) return a / b;
      return sb == -1 ? -a : sa / sb;
    case Prim::Rem:
      if (b == 0) return a;
      if (!is_signed) return a % b;
      return sb == -1 ? 0 : sa % sb;
    case Prim::Max: return a_is_less ? b : a;
    case Prim::Min: return a_is_less ? a : b;
    case Prim::Neg: return -a;
    case Prim::Abs: return is_signed && sa < 0 ? -a : a;
    case Prim::Pow: return is_signed && sb < 0 && sa != 1 && sa != -1 ? 0 : power(a, b);
    case Prim::Fma: return a * b + c;
    case Prim::And: return a & b;
    case Prim::Or: return a | b;
    case Prim::Xor: return a ^ b;
    case Prim::Not: return ~a;
    case Prim::ShiftLeft: return b < width ? a << b : 0;
    case Prim::ShiftRight:
      if (is_signed) return sa >> std::min(b, width - 1);
      return b < width ? a >> b : 0;
    case Prim::Popcount: return std::popcount(a << (64 - width));
    case Prim::LeadingZeros: return a == 0 ? width : std::countl_zero(a << (64 - width));
    default: broken("the operation is defined on integers");
  }
}

}  // namespace

std::span<const PrimInfo> all_prims() { return kPrims; }
const PrimInfo& info_of(Prim prim) { return kPrims[static_cast<size_t>(prim)]; }

std::optional<Prim> parse_prim(std::string_view name) {
  const auto* found = std::ranges::find(kPrims, name, &PrimInfo::name);
  return found == kPrims.end() ? std::nullopt : std::optional(found->prim);
}

DType result_type(Prim prim, std::span<const DType> args) {
  const PrimInfo& info = info_of(prim);
  if (std::ssize(args) != info.arity) {
    fail("expected {} operands, got {}", info.arity, args.size());
  }
  if (prim == Prim::Select) {
    if (args[0] != DType::Bool) fail("the condition must be bool, not {}", name_of(args[0]));
    args = args.subspan(1);
  }
  const DType dtype = args[0];
  for (const DType other : args) {
    if (other != dtype) fail("element types differ: {} and {}", name_of(dtype), name_of(other));
  }
  if (info.domain == Number && dtype == DType::Bool) fail("expected numbers, got bool");
  if (info.domain == Float && !is_float(dtype)) fail("expected floats, got {}", name_of(dtype));
  if (info.domain == Integer && !is_integer(dtype)) {
    fail("expected integers, got {}", name_of(dtype));
  }
  if (info.domain == Bits && is_float(dtype)) {
    fail("expected integers or bools, got {}", name_of(dtype));
  }
  return is_comparison(prim) ? DType::Bool : dtype;
}

Scalar evaluate(Prim prim, DType result, std::span<const Scalar> args) {
  const Scalar a = args[0];
  if (prim == Prim::Select) return a.bits != 0 ? args[1] : args[2];
  if (prim == Prim::Bitcast) return {result, a.bits};
  if (prim == Prim::Cast) {
    if (is_float(a.dtype)) return Scalar::from_double(result, a.to_double());
    return is_signed_integer(a.dtype) ? Scalar::from_int(result, a.to_int())
                                      : Scalar::from_unsigned(result, a.bits);
  }
  const Scalar b = args.size() > 1 ? args[1] : a;
  const Scalar c = args.back();
  if (is_comparison(prim)) {
    const bool holds = is_float(a.dtype)            ? compare(prim, a.to_double(), b.to_double())
                       : is_signed_integer(a.dtype) ? compare(prim, a.to_int(), b.to_int())
                                                    : compare(prim, a.bits, b.bits);
    return {DType::Bool, holds ? 1U : 0U};
  }
  if (is_float(result)) {
    return Scalar::from_double(result,
                               evaluate_float(prim, a.to_double(), b.to_double(), c.to_double()));
  }
  const uint64_t bits = evaluate_integer(prim, result, a.to_int(), b.to_int(), c.to_int());
  return Scalar::from_int(result, static_cast<int64_t>(result == DType::Bool ? bits & 1 : bits));
}

Prim combiner_of(Reducer reducer, DType dtype) {
  if (dtype == DType::Bool) {
    return reducer == Reducer::Sum || reducer == Reducer::Max ? Prim::Or : Prim::And;
  }
  constexpr std::array kCombiners = {Prim::Add, Prim::Mul, Prim::Max, Prim::Min};
  return kCombiners[static_cast<size_t>(reducer)];
}

}  // namespace meshloom::tir
