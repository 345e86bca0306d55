#include "passes/kernel/map_kernels.h"

#include <map>

#include "passes/nested_functions.h"
#include "relax_like/builder.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

// A call of `kernel` in place of `node`, whose results have the types `wanted`.
std::vector<Value> call_instead(Builder& builder, const Node& node, const tir::KernelPtr& kernel,
                                std::vector<Value> operands, const std::vector<Type>& wanted) {
  Attrs attrs = node.attrs;
  attrs["kernel"] = kernel;
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = builder.reshape(operands[i], kernel->inputs[i].shape);
  }
  std::vector<Type> declared = wanted;
  for (size_t i = 0; i < declared.size(); ++i) {
    const tir::Buffer& output = kernel->outputs[i];
    if (output.shape != declared[i].shape) declared[i] = {output.dtype, output.shape};
  }
  std::vector<Value> results = builder.add(kCallTir, operands, attrs, declared);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = builder.reshape(results[i], wanted[i].shape);
  }
  return results;
}

Module map_kernels(const Module& module,
                   const std::function<tir::Kernel(const tir::Kernel&)>& transform) {
  std::map<tir::KernelPtr, tir::KernelPtr> done;
  return map_functions(module, Reach::CalleesAndRegions, [&](const FunctionPtr& function) {
    return rewrite(
        *function,
        [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
          if (node.op != &kCallTir) return std::nullopt;
          const auto& original = std::get<tir::KernelPtr>(node.attrs.at("kernel"));
          tir::KernelPtr& kernel = done[original];
          if (kernel == nullptr) {
            kernel = std::make_shared<const tir::Kernel>(
                located_at(node.location, [&] { return transform(*original); }));
          }
          return call_instead(builder, node, kernel, operands, function->types_of(node.results));
        });
  });
}

}  // namespace

std::function<Module(const Module&, const PassContext&)> for_each_kernel(
    KernelTransform transform) {
  return [transform = std::move(transform)](const Module& module, const PassContext& context) {
    return map_kernels(
        module, [&](const tir::Kernel& kernel) { return transform(kernel, module, context); });
  };
}

}  // namespace meshloom
