#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Replaces each `call` by its callee's nodes. Shardings on the callee's parameters and on the
// call's results become annotations.
FunctionPtr inline_calls(const Function& function);

}  // namespace meshloom
