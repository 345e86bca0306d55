#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Marks as `ordered` the collectives in each `case` of per-device code that is not `lockstep`. A
// device that ignores the result of one must still issue it, for those in the other branches.
// `function` has no calls.
FunctionPtr mark_ordered_in_branches(const FunctionPtr& function);

}  // namespace meshloom
