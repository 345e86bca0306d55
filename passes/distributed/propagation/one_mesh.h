#pragma once

#include "relax_like/ir.h"

namespace meshloom::distributed {

// `function`, which has no calls, with all its layouts spelled on one of its meshes: beside
// [c=8], the axes of [a=2, b=4] are c:(1)2 and c:(2)4, or else c is (a, b). Throws an Error that
// names two places if none of the meshes can spell them all.
FunctionPtr on_one_mesh(FunctionPtr function);

}  // namespace meshloom::distributed
