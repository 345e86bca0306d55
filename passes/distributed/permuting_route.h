#pragma once

#include "passes/distributed/layout_space.h"

namespace meshloom::distributed {

// A route from `layout` to the goal that is found with no search. It never has fewer shards than
// one of its ends.
Route permuting_route(const LayoutSpace& space, const Arrangement& layout);

}  // namespace meshloom::distributed
