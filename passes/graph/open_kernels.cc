#include "passes/graph/open_kernels.h"

#include <map>

#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/structural.h"
#include "tir/stages.h"

namespace meshloom {
namespace {

std::vector<Value> call_stages(Builder& builder, const OpCall& call, const tir::Kernel& kernel,
                               const std::vector<tir::Kernel>& stages,
                               const std::vector<Value>& operands) {
  std::map<std::string, Value> values;
  for (size_t i = 0; i < operands.size(); ++i) values[kernel.inputs[i].name] = operands[i];
  std::map<std::string, std::vector<Type>> declared;
  for (size_t i = 0; i < call.results.size(); ++i) {
    declared[kernel.outputs[i].name] = {call.results[i]};
  }
  for (const tir::Kernel& stage : stages) {
    std::vector<Value> inputs;
    for (const tir::Buffer& input : stage.inputs) inputs.push_back(values.at(input.name));
    const std::string& output = stage.outputs[0].name;
    const Attrs attrs{{"kernel", std::make_shared<const tir::Kernel>(stage)}};
    values[output] = builder.add(kCallTir, inputs, attrs, declared[output])[0];
  }
  std::vector<Value> results;
  for (const tir::Buffer& output : kernel.outputs) results.push_back(values.at(output.name));
  return results;
}

FunctionPtr open_in(const Function& function, const Facts& facts) {
  return rewrite(
      function,
      [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
        // An op with a rule or a region knows more than its kernel shows.
        if (!node.op->kernel || node.op->rule || !node.regions.empty()) return std::nullopt;
        const OpCall call = OpCall::of(function, node);
        const tir::KernelPtr kernel = kernel_of(call);
        const std::vector<tir::Kernel> stages = tir::stages_of(*kernel, facts);
        if (!stages.empty()) return call_stages(builder, call, *kernel, stages, operands);
        if (node.op == &kCallTir) return std::nullopt;
        return builder.add(kCallTir, operands, {{"kernel", kernel}}, call.results);
      });
}

}  // namespace

FunctionPtr open_kernels(const Function& function, const Module& module) {
  const Facts facts(module.symbols, module.devices());
  return map_bodies(function, [&](const Function& body) { return open_in(body, facts); });
}

}  // namespace meshloom
