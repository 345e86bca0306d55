#include "passes/kernel/map_kernels.h"

#include <map>

#include "relax_like/builder.h"
#include "relax_like/ops/structural.h"

namespace meshloom {

std::function<Module(const Module&, const PassContext&)> for_each_kernel(
    KernelTransform transform) {
  return for_each_function([transform = std::move(transform)](const Function& function,
                                                              const Module& module,
                                                              const PassContext& context) {
    std::map<const tir::Kernel*, tir::KernelPtr> done;
    return rewrite(
        function,
        [&](Builder& builder, const Node& node, std::vector<Value> operands) -> Replacement {
          if (node.op != &kCallTir) return std::nullopt;
          const auto& original = std::get<tir::KernelPtr>(node.attrs.at("kernel"));
          tir::KernelPtr& kernel = done[original.get()];
          if (kernel == nullptr) {
            kernel = std::make_shared<const tir::Kernel>(
                located_at(node.location, [&] { return transform(*original, module, context); }));
          }
          Attrs attrs = node.attrs;
          attrs["kernel"] = kernel;
          for (size_t i = 0; i < operands.size(); ++i) {
            operands[i] = builder.reshape(operands[i], kernel->inputs[i].shape);
          }
          std::vector<Value> results = builder.add(kCallTir, operands, attrs);
          for (size_t i = 0; i < results.size(); ++i) {
            results[i] = builder.reshape(results[i], original->outputs[i].shape);
          }
          return results;
        });
  });
}

}  // namespace meshloom
