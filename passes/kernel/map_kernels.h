#pragma once

#include "passes/pass.h"

namespace meshloom {

using KernelTransform =
    std::function<tir::Kernel(const tir::Kernel&, const Module&, const PassContext&)>;

// The body of a pass that treats each kernel alone, once however often it is called. The
// transform may give a buffer another shape with as many elements; the call gets reshapes to match.
std::function<Module(const Module&, const PassContext&)> for_each_kernel(KernelTransform transform);

}  // namespace meshloom
