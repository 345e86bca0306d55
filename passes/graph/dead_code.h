#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// For each value, whether one of `needed` depends on it.
std::vector<bool> live_values(const Function& function, const std::vector<Value>& needed);

// Removes the nodes on which no result of the function depends.
FunctionPtr drop_dead_code(const Function& function);

}  // namespace meshloom
