#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Removes the nodes on which no result of the function depends.
FunctionPtr drop_dead_code(const Function& function);

}  // namespace meshloom
