// The first half of PropagateSharding: what the annotations suggest for every other value.
#pragma once

#include <vector>

#include "core/facts.h"
#include "relax_like/op.h"

namespace meshloom::distributed {

// A layout for each value, in pieces (passes/distributed/axes.h). What the user left open is still
// open. `rules` has the rule of each node.
std::vector<Sharding> flood(const Function& function, const std::vector<tir::FactorRule>& rules,
                            const MeshPtr& mesh, const Facts& facts);

}  // namespace meshloom::distributed
