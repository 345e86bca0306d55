#pragma once

#include <functional>

#include "relax_like/ir.h"

namespace meshloom {

enum class Reach : uint8_t { Callees, CalleesAndRegions };

// `module` with `transform` applied once to each function, however often it is called, and to
// those that a function holds before that function itself.
Module map_functions(Module module, Reach reach,
                     const std::function<FunctionPtr(const FunctionPtr&)>& transform);

}  // namespace meshloom
