#pragma once

#include <vector>

#include "relax_like/op.h"

namespace meshloom {

// `kernel` at the sizes of `operands`. A symbol that is a whole dimension of an input becomes the
// size of the first operand that has it. Whether the operands then fit is for the caller to check.
tir::KernelPtr fit_to(const tir::KernelPtr& kernel, const std::vector<Type>& operands);

}  // namespace meshloom
