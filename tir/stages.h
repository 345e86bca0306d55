// Takes a kernel apart into blocks that the access analysis understands whole.
#pragma once

#include <vector>

#include "core/facts.h"
#include "tir/kernel.h"

namespace meshloom::tir {

// Kernels of one block each, in order, that together do what `kernel` does. They are joined by the
// names of their buffers. Empty if `kernel` has been scheduled, or is such a stage already.
//
// A reduction can be split over devices only where it is all of a block, so each gets its own, as
// does an operand of a matmul that has to be computed:
//
//   out[i, j] = tanh(sum(k) exp(a[i, k]) * b[k, j])
//
// becomes
//
//   t[i, k] = exp(a[i, k]);   u[i, j] = sum(k) t[i, k] * b[k, j];   out[i, j] = tanh(u[i, j])
//
// Fusion joins them again wherever no collective has come between.
std::vector<Kernel> stages_of(const Kernel& kernel, const Facts& facts);

}  // namespace meshloom::tir
