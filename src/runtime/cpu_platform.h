// Devices that are threads of this process.
#pragma once

#include <memory>

#include "runtime/platform.h"

namespace meshloom::runtime {

// Always the same object, so placed tensors pass between executables uncopied.
std::shared_ptr<Platform> cpu_platform();

}  // namespace meshloom::runtime
