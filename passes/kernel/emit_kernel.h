#pragma once

#include "passes/fusion/traits.h"
#include "passes/pass.h"

namespace meshloom {

struct Emitted {
  tir::KernelPtr kernel;  // null if the members of the fusion need a kernel each
  SymInt flops;
};

// The kernel of a fusion's body. What has a schedule for the target gets it; the rest stays a
// block.
// With `donated`, it works in place on that parameter.
Emitted emit_kernel(const Function& body, std::optional<int> donated, const Module& module,
                    const PassContext& context, TraitsTable& traits);

// The flops of `node` if it is a dot or a softmax_dot, or of those nested in it.
SymInt flops_of(const Function& function, const Node& node, TraitsTable& traits);

}  // namespace meshloom
