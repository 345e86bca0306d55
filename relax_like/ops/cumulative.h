#pragma once

#include "relax_like/op.h"

namespace meshloom {

// Of a `cumulative` with no region.
Reducer cumulative_reducer(const OpCall& call);

}  // namespace meshloom
