#pragma once

#include <vector>

#include "tir/kernel.h"

namespace meshloom::tir {

// Checks the rules of tir/kernel.h and tir/expr.h: scopes, types, ranks, loop kinds, that inputs
// are not written and that outputs are. Throws an Error that names the kernel.
void verify(const Kernel& kernel, const std::vector<Symbol>& symbols);

}  // namespace meshloom::tir
