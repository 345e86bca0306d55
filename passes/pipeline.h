#pragma once

#include "passes/pass.h"

namespace meshloom {

// The passes that take `module` from the stage that it is in to kernels and planned memory.
PassPtr remaining_passes(const Module& module);

}  // namespace meshloom
