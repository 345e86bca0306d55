// Ops that hold or call other code, and those that passes must know by name.
#pragma once

#include "relax_like/op.h"

namespace meshloom {

extern const OpDef kConstant;  // value: Tensor
extern const OpDef kReshape;   // shape
extern const OpDef kCall;      // callee: Function
extern const OpDef kCallTir;   // kernel: Kernel; flops, of its dots; slots, from PlanMemory
extern const OpDef kFusion;    // one region, computed as one kernel
// One region, which each device runs on its shards. The node's own types are global, and declared.
// With `over` it is only partly manual: see relax_like/ops/manual.h.
extern const OpDef kLocal;

}  // namespace meshloom
