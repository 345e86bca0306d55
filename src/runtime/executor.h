// Runs a Program on its devices.
#pragma once

#include <memory>

#include "runtime/executable.h"
#include "runtime/platform.h"
#include "runtime/program.h"

namespace meshloom::runtime {

// Touches no device: the first `place` or `call` does.
std::shared_ptr<Executable> load(Program program, std::shared_ptr<Platform> platform);

}  // namespace meshloom::runtime
