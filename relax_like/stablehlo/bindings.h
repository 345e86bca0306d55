// Some of Shardy's ops speak of a value itself, wherever they stand: a sharding group, and a
// constraint that nothing uses. Each is read as an annotation where it stands, and then moved.
#pragma once

#include <cstdint>
#include <vector>

#include "relax_like/ir.h"

namespace meshloom::stablehlo {

// Moves each annotation among `candidates` that is not used to just after its operand is defined,
// where it takes over all the uses. One with no group gets its own, from `last_group` downwards.
FunctionPtr bind_unused(FunctionPtr function, const std::vector<Value>& candidates,
                        int64_t& last_group);

}  // namespace meshloom::stablehlo
