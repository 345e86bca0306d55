#include <algorithm>
#include <unordered_map>

#include "passes/distributed/call_key.h"
#include "passes/distributed/propagation/sites.h"
#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"

namespace meshloom::distributed {
namespace {

using Expansions = std::unordered_map<std::string, bool>;

class Preparer {
 public:
  Preparer(const Function& function, Expansions& expansions)
      : function_(function),
        expansions_(expansions),
        builder_(function.name, function.location),
        values_(function.values.size()),
        deferred_(function.values.size()) {}

  FunctionPtr run(bool is_entry) {
    for (const Param& param : function_.params) {
      const Function::ValueInfo& info = function_.values[param.value];
      builder_.set_location(param.location);
      values_[param.value] =
          builder_.param(info.name, is_entry ? info.type : info.type.plain(), param.donated);
    }
    for (const Param& param : function_.params) annotate(param.value);
    for (const Node& node : function_.nodes) {
      if (!is_repeatable(node)) {
        add(node);
      } else {
        deferred_[node.results[0]] = &node;
      }
    }
    return builder_.finish(use(function_.results));
  }

 private:
  bool is_repeatable(const Node& node) {
    if (node.operands.size() > 1 || node.results.size() != 1 ||
        function_.type_of(node.results[0]).sharding) {
      return false;
    }
    const auto [found, is_new] = expansions_.try_emplace(key_of(function_, node));
    if (is_new) found->second = is_expansion(OpCall::of(function_, node));
    return found->second;
  }

  std::vector<Value> use(const std::vector<Value>& originals) {
    std::vector<Value> values;
    values.reserve(originals.size());
    for (const Value original : originals) {
      if (deferred_[original] != nullptr) add(*deferred_[original]);
      values.push_back(values_[original]);
    }
    return values;
  }

  void add(const Node& node) {
    const std::vector<Value> operands = use(node.operands);
    std::vector<FunctionPtr> regions = node.regions;
    if (has_bodies(node)) {
      for (FunctionPtr& region : regions) region = Preparer(*region, expansions_).run(false);
    }
    std::vector<Type> types = function_.types_of(node.results);
    if (!is_annotation(node) && node.op != &kLocal && !is_written_for_layouts(node)) {
      for (Type& type : types) type.sharding.reset();
    }
    builder_.set_location(node.location);
    const std::vector<Value> results = builder_.add(*node.op, operands, node.attrs, types, regions);
    for (size_t i = 0; i < results.size(); ++i) {
      values_[node.results[i]] = results[i];
      builder_.set_name(results[i], function_.values[node.results[i]].name);
      annotate(node.results[i]);
    }
  }

  void annotate(Value original) {
    const Type& type = function_.type_of(original);
    Value& value = values_[original];
    if (type.sharding == builder_.function().type_of(value).sharding) return;
    value = builder_.add(kAnnotateSharding, {value}, {}, {type})[0];
  }

  const Function& function_;
  Expansions& expansions_;
  Builder builder_;
  std::vector<Value> values_;
  std::vector<const Node*> deferred_;  // by value: the expansion that each use adds anew
};

}  // namespace

bool is_annotation(const Node& node) {
  return node.op == &kAnnotateSharding || node.op == &kRedistribute;
}

bool is_written_for_layouts(const Node& node) {
  return node.op == &kLocal ? !has_bodies(node)
                            : is_layout_change(*node.op) && !is_annotation(node);
}

bool is_expansion(const OpCall& call) {
  if (call.operands.size() > 1 || call.results.size() != 1 || call.op.rule) return false;
  const tir::KernelPtr kernel = kernel_of(call);
  const tir::Block* block = kernel ? kernel->only_block() : nullptr;
  if (block == nullptr) return false;
  const tir::FactorRule rule = tir::factors_of(*kernel);
  const auto is_parallel = [](const tir::Factor& f) {
    return f.kind == tir::Factor::Kind::Parallel;
  };
  if (!std::ranges::all_of(rule.factors, is_parallel) || rule.factors.empty()) return false;
  if (call.operands.empty()) return true;
  const auto is_repeated = [&](int f) {
    return std::ranges::count(rule.operands[0], f) == 0 &&
           (rule.factors[f].extent != 1 || call.results[0].rank() > call.operands[0].rank());
  };
  return tir::as_move(block->value) != nullptr && std::ranges::any_of(rule.results[0], is_repeated);
}

FunctionPtr prepare_for_sites(const Function& function) {
  Expansions expansions;
  return Preparer(function, expansions).run(true);
}

}  // namespace meshloom::distributed
