// Two bf16 numbers in the bits of one f32, as some processors multiply them.
#pragma once

#include <array>
#include <optional>

#include "tir/expr.h"

namespace meshloom::tir {

// `low` and `high` are f32s that bf16 holds exactly.
Expr pair_of(const Expr& low, const Expr& high);

// The products of the halves of the pairs `a` and `b`, added to `sum`.
Expr paired_fma(const Expr& a, const Expr& b, const Expr& sum);
// The three arguments from which that would make `expr`.
std::optional<std::array<Expr, 3>> as_paired_fma(const Expr& expr);

}  // namespace meshloom::tir
