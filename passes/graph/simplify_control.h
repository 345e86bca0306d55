#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Simplifies the loops and branches of `function` itself, whose regions hold no dead code:
//  - a loop carries only what changes and is needed, and no region takes what none uses;
//  - constants move into the regions, where they can be fused;
//  - a `while` that counts up to a known limit becomes a `repeat`;
//  - a `case` on a constant becomes the branch that it takes.
FunctionPtr simplify_control(const Function& function);

}  // namespace meshloom
