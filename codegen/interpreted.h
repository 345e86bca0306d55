#pragma once

#include <memory>

#include "relax_like/ir.h"
#include "runtime/executable.h"

namespace meshloom {

// The target "interp": runs `module` at the stage that it is in.
std::shared_ptr<runtime::Executable> interpreted(const Module& module);

}  // namespace meshloom
