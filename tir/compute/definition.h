// Tensors defined by index expressions, and the kernel that computes them.
#pragma once

#include <string>
#include <vector>

#include "tir/compute/term.h"

namespace meshloom::tir {

DefinitionPtr placeholder(const std::string& name, DType dtype, const Shape& shape);

// The tensor whose element at `axes` is `value`. Throws an Error if a load may be out of bounds.
DefinitionPtr compute(const std::string& name, const std::vector<Term>& axes, const Term& value);

// A block for each tensor between `inputs` and `outputs`, with a temporary for all but the outputs.
Kernel make_kernel(const std::string& name, const std::vector<DefinitionPtr>& inputs,
                   const std::vector<DefinitionPtr>& outputs);

}  // namespace meshloom::tir
