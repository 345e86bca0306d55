// The first half of PropagateSharding: what the annotations suggest for every other tensor.
#pragma once

#include <vector>

#include "passes/distributed/propagation/sites.h"

namespace meshloom::distributed {

// A wish for each tensor. What the user left open is still open.
std::vector<LayoutId> flood(const Sites& graph, Layouts& layouts);

}  // namespace meshloom::distributed
