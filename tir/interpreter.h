// The reference meaning of a kernel, scheduled or not.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "tir/kernel.h"

namespace meshloom::tir {

// Runs every loop serially and checks every access: one out of bounds throws an Error. Temporaries
// and outputs start as `poison`, so that reading what was never written shows.
std::vector<Tensor> interpret(const Kernel& kernel, const std::vector<Tensor>& inputs,
                              const Bindings& symbols);

// A tensor with all bits set: NaN for floats, true for bools.
Tensor poison(DType dtype, Extents shape);

}  // namespace meshloom::tir
