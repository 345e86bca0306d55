// LegalizeOps: turns each indexed op into a call of the kernel that defines it.
#include "passes/graph/inline_calls.h"
#include "passes/pass.h"
#include "relax_like/builder.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

FunctionPtr legalize(const Function& function) {
  return rewrite(
      function,
      [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
        const OpCall call = OpCall::of(function, node);
        if (!node.regions.empty()) {
          Node updated = node;
          for (FunctionPtr& region : updated.regions) region = legalize(*region);
          return builder.copy(function, updated, operands);
        }
        // A ruled op knows more than its kernel shows.
        const tir::KernelPtr kernel =
            node.op->compute && !node.op->rule ? kernel_of(call) : nullptr;
        if (kernel == nullptr) return std::nullopt;
        return builder.add(kCallTir, operands, {{"kernel", kernel}}, call.results);
      });
}

const RegisterPass kRegister{{
    .name = "LegalizeOps",
    .summary = "Turns each op that is defined by an index expression into a call of its kernel.",
    .run = for_each_function([](const Function& function, const Module&, const PassContext&) {
      return legalize(*inline_calls(function));
    }),
}};

}  // namespace
}  // namespace meshloom
