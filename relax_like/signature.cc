#include "relax_like/signature.h"

#include <algorithm>
#include <set>

#include "core/facts.h"
#include "relax_like/op.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

struct RequirementFinder {
  Facts facts;
  std::vector<Requirement> found;
  bool is_partitioned;
  std::set<const Function*> visited;

  // The partitioner keeps the offsets of its own per-device code in range.
  void visit(const Function& function) {
    if (function.global || !visited.insert(&function).second) return;
    for (const Node& node : function.nodes) {
      if (node.op == &kCall) visit(*std::get<FunctionPtr>(node.attrs.at("callee")));
      if (node.op == &kFusion || has_bodies(node) || (node.op == &kLocal && !is_partitioned)) {
        for (const FunctionPtr& region : node.regions) visit(*region);
      }
      if (!node.op->bounds) continue;
      for (Requirement& bound : node.op->bounds(OpCall::of(function, node))) {
        const auto is_same = [&](const Requirement& known) {
          return known.limit - known.value == bound.limit - bound.value;
        };
        if (bound.value.uses(kRank) || bound.limit.uses(kRank)) continue;
        if (facts.proves_at_most(bound.value, bound.limit) || std::ranges::any_of(found, is_same)) {
          continue;
        }
        bound.what = Error(node.location, node.op->name + ": " + bound.what).what();
        found.push_back(std::move(bound));
      }
    }
  }
};

runtime::TensorSpec spec_of(std::string name, const Type& type, int64_t devices) {
  return {std::move(name), type.dtype, type.shape,
          type.sharding ? type.sharding->layout()
                        : runtime::Layout{devices, std::vector<runtime::DeviceAxes>(type.rank())}};
}

}  // namespace

std::vector<Requirement> requirements_of(const Module& module) {
  RequirementFinder finder{Facts(module.symbols, module.devices()), module.requirements,
                           module.has_run("PropagateSharding")};
  for (const FunctionPtr& function : module.functions) finder.visit(*function);
  return finder.found;
}

runtime::Signature signature_of(const Module& module) {
  const Function& entry = module.entry();
  const GlobalSignature global =
      entry.global.value_or(GlobalSignature{entry.param_types(), entry.types_of(entry.results)});
  runtime::Signature signature{.devices = module.devices(),
                               .symbols = module.symbols,
                               .requirements = requirements_of(module)};
  for (size_t i = 0; i < global.params.size(); ++i) {
    const Param& param = entry.params[i];
    signature.params.push_back(
        spec_of(entry.values[param.value].name, global.params[i], signature.devices));
    signature.params.back().donated = param.donated;
  }
  // A symbol that no parameter has cannot be given a value, which matters only if it is used.
  std::set<std::string> given;
  for (const Type& type : global.params) {
    for (const SymInt& size : type.shape) size.collect_symbols(given);
  }
  std::erase_if(signature.symbols, [&](const Symbol& s) { return !given.contains(s.name); });
  for (const Type& type : global.results) {
    signature.results.push_back(
        spec_of(fmt::format("out{}", signature.results.size()), type, signature.devices));
  }
  return signature;
}

}  // namespace meshloom
