// Functions of f32 or f64 that are not primitives. The result has the type of the operands.
#pragma once

#include "relax_like/ops/formulas/formula.h"

namespace meshloom::formulas {

Formula asin(Formula x);
Formula acos(Formula x);
Formula atan(Formula x);
Formula sinh(Formula x);
Formula cosh(Formula x);
Formula asinh(Formula x);
Formula acosh(Formula x);
Formula atanh(Formula x);
Formula erf_inv(Formula x);

// These compute in f64.
Formula bessel_i1e(Formula x);  // exp(-|x|) I1(x)
Formula digamma(Formula x);
Formula polygamma(Formula n, Formula x);
Formula zeta(Formula s, Formula q);  // the sum of (q + k)^-s over k = 0, 1, ...

}  // namespace meshloom::formulas
