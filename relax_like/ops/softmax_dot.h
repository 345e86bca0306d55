// The one reduction that attention comes down to.
#pragma once

#include "relax_like/op.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {

// `%peak, %total, %mix = softmax_dot(%scores, %values, spec="qk,kd->qd")`, where one letter is
// summed. With w = exp(scores - max(peak, the lowest finite f32)), the results are the maximum of
// the scores and the sum of w along that letter, and dot(w, values). All are f32, as the scores
// are.
extern const OpDef kSoftmaxDot;

// The letters of `lhs` that are not in the result.
std::string summed_letters(const Einsum& spec);

// What is subtracted from the scores. It is never -inf, so a row of those has weights of 0.
tir::Expr shift_for(const tir::Expr& peak);

}  // namespace meshloom
