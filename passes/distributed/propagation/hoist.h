#pragma once

#include "core/facts.h"
#include "relax_like/ir.h"

namespace meshloom::distributed {

// Takes out of each loop the moves that send the same data in every step, with the ops that lead to
// them, even from a branch in the loop. Does equal moves once, also where a branch holds one.
FunctionPtr hoist_moves(const Function& function, const Facts& facts, const Bindings& sizes);

}  // namespace meshloom::distributed
