#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Equality up to source locations and the names of values, kernels and callees. The names of entry
// functions and of their parameters do count. Floats are compared bit for bit.
bool structural_equal(const Module& a, const Module& b);
bool structural_equal(const Function& a, const Function& b);
bool structural_equal(const Attrs& a, const Attrs& b);

}  // namespace meshloom
