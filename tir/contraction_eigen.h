#pragma once

#include <vector>

#include "core/tensor.h"
#include "tir/access.h"

namespace meshloom::tir {

// The output of `kernel`, which is the float contraction `dot`, by Eigen in double precision.
Tensor contract(const Kernel& kernel, const Contraction& dot, const std::vector<Tensor>& inputs,
                const Bindings& symbols);

}  // namespace meshloom::tir
