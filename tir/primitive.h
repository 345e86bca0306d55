// The scalar operations of the loop IR, and their reference meaning.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/dtype.h"

namespace meshloom::tir {

// Nothing traps. Integers wrap; x / 0 has all bits set and x rem 0 is x. An integer to a negative
// power is 0, unless it is 1 or -1. Max and Min propagate NaN and put -0 below +0.
// A shift by a negative amount, or by the width or more, moves all bits out.
// A cast from float to integer truncates and saturates, and NaN gives 0.
// clang-format off
enum class Prim : uint8_t {
  Add, Sub, Mul, Div, Rem, Max, Min, Neg, Abs,
  Pow, Exp, Expm1, Log, Log1p, Tanh, Erf, Erfc, Lgamma, Sqrt, Rsqrt, Cbrt, Tan, Atan2, Sin, Cos,
  Floor, Ceil, RoundEven,
  Fma,  // a * b + c, rounded once or twice
  And, Or, Xor, Not,
  ShiftLeft, ShiftRight,  // to the right, a signed type repeats its sign
  Popcount, LeadingZeros,
  Eq, Ne, Lt, Le, Gt, Ge,
  Select, Cast, Bitcast,
};
// clang-format on

struct PrimInfo {
  enum class Domain : uint8_t { Any, Number, Float, Integer, Bits };  // Bits: integers and bool

  Prim prim;
  std::string_view name;  // "add", "exp", "lt", ...; also the name of the graph op
  int arity;
  Domain domain;
  int cost;  // roughly, in vector instructions
};

std::span<const PrimInfo> all_prims();
const PrimInfo& info_of(Prim prim);
std::optional<Prim> parse_prim(std::string_view name);

inline bool is_comparison(Prim prim) { return prim >= Prim::Eq && prim <= Prim::Ge; }
// A conversion is told the type of its result.
inline bool is_conversion(Prim prim) { return prim >= Prim::Cast; }

// The type of `prim` on these arguments; throws an Error if it has none. Not for conversions.
DType result_type(Prim prim, std::span<const DType> args);

Scalar evaluate(Prim prim, DType result, std::span<const Scalar> args);

// The operation by which `reducer` combines two values of `dtype`.
Prim combiner_of(Reducer reducer, DType dtype);

}  // namespace meshloom::tir
