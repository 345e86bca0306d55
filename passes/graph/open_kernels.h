#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Replaces each call of an unscheduled kernel by calls of its stages (tir/stages.h), which shard
// and fuse as built-in ops do. The values between stages have no sharding yet.
FunctionPtr open_kernels(const Function& function, const Module& module);

}  // namespace meshloom
