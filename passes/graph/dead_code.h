#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// For each value, whether one of `needed`, or a node with effects, depends on it.
std::vector<bool> live_values(const Function& function, const std::vector<Value>& needed);

// Removes the nodes that have no effects, and on which no result or effect depends.
FunctionPtr drop_dead_code(const Function& function);

}  // namespace meshloom
