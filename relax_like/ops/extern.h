#pragma once

#include "relax_like/op.h"

namespace meshloom {

// function: its name in the registry; rule: a WrittenRule; slots, from PlanMemory
extern const OpDef kCallExtern;

}  // namespace meshloom
