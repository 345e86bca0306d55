#include "passes/distributed/collectives/value_numbers.h"

#include <algorithm>
#include <set>

#include "relax_like/ops/distributed.h"
#include "relax_like/ops/extern.h"
#include "relax_like/ops/structural.h"
#include "relax_like/structural_equal.h"
#include "tir/interpreter.h"
#include "tir/traverse.h"

namespace meshloom::distributed {
namespace {

constexpr int64_t kMaxKnown = 4096;  // elements: enough for a table with an entry for each rank
constexpr int64_t kElementsPerWork = 16;

bool is_worth_knowing(const Type& type) {
  const SymInt size = product(type.shape);
  return size.is_constant() && size.constant() <= (is_float(type.dtype) ? 1 : kMaxKnown);
}

bool uses_rank(const tir::Kernel& kernel) {
  std::set<std::string> names;
  tir::collect_names(kernel.body, names);
  return names.contains(kRank);
}

// Whether the results depend on nothing but the operands.
bool is_pure(const Function& function, const Node& node) {
  if (node.op == &kCallExtern) return false;
  if (const tir::KernelPtr kernel = kernel_of(OpCall::of(function, node)))
    return !uses_rank(*kernel);
  return std::ranges::all_of(node.regions, [](const FunctionPtr& region) {
    return std::ranges::all_of(region->nodes, [&](const Node& n) { return is_pure(*region, n); });
  });
}

}  // namespace

int ValueNumbers::Recipe::variant(int64_t rank) {
  if (!uses_rank) return 0;
  const auto [entry, is_new] = variant_by_rank.try_emplace(rank);
  if (is_new) {
    tir::Body body = tir::substitute(kernel->body, {{kRank, rank}});
    entry->second = static_cast<int>(std::ranges::find(variants, body) - variants.begin());
    if (entry->second == std::ssize(variants)) variants.push_back(std::move(body));
  }
  return entry->second;
}

Number ValueNumbers::of(const std::string& label, const Numbers& operands) {
  ++work_;
  const auto [entry, is_new] = labelled_.try_emplace({label, operands}, next_);
  return is_new ? fresh() : entry->second;
}

Number ValueNumbers::of(const Tensor& tensor) {
  const std::string bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  const Number number = of(fmt::format("{}={}", meshloom::name_of(tensor.dtype()), bytes));
  known_.try_emplace(number, tensor);
  return number;
}

Numbers ValueNumbers::of(const Function& function, const Node& node, const Numbers& operands,
                         int64_t rank) {
  ++work_;
  if (node.op == &kReshape || node.op == &kWait) return operands;
  Recipe& recipe = recipe_of(function, node);
  Numbers key = operands;
  key.push_back(recipe.is_private ? fresh() : recipe.name);
  key.push_back(recipe.variant(rank));
  const auto [entry, is_new] = results_.try_emplace(std::move(key));
  if (is_new) entry->second = compute(OpCall::of(function, node), recipe, operands, rank);
  return entry->second;
}

const Tensor* ValueNumbers::known(Number number) const {
  const auto found = known_.find(number);
  return found == known_.end() ? nullptr : &found->second;
}

ValueNumbers::Recipe& ValueNumbers::recipe_of(const Function& function, const Node& node) {
  const auto [entry, is_new] = recipes_.try_emplace(&node);
  Recipe& recipe = entry->second;
  if (!is_new) return recipe;
  const OpCall call = OpCall::of(function, node);
  recipe.name = name_of(call, node);
  recipe.kernel = kernel_of(call);
  recipe.uses_rank = recipe.kernel && uses_rank(*recipe.kernel);
  recipe.is_private = !recipe.kernel && !is_pure(function, node);
  return recipe;
}

// Equal nodes that make floats may be fused differently, and then round differently.
Number ValueNumbers::name_of(const OpCall& call, const Node& node) {
  const auto is_exact = [](const Type& type) { return !is_float(type.dtype); };
  if (&call.op == &kConstant || !node.regions.empty() ||
      !std::ranges::all_of(call.results, is_exact)) {
    return fresh();
  }
  std::vector<const Node*>& alike = alike_[call.op.name + join(call.operands) + join(call.results)];
  for (const Node* other : alike) {
    if (structural_equal(other->attrs, node.attrs)) return recipes_.at(other).name;
  }
  alike.push_back(&node);
  return fresh();
}

Numbers ValueNumbers::compute(const OpCall& call, const Recipe& recipe, const Numbers& operands,
                              int64_t rank) {
  if (&call.op == &kConstant) {
    const auto& value = call.attr<Tensor>("value");
    return {value.size() <= kMaxKnown ? of(value) : fresh()};
  }
  Numbers results(call.results.size());
  std::ranges::generate(results, [&] { return fresh(); });
  const auto is_known = [&](Number number) { return known(number) != nullptr; };
  if (!recipe.kernel || !std::ranges::all_of(operands, is_known) ||
      !std::ranges::all_of(call.results, is_worth_knowing)) {
    return results;
  }
  try {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < operands.size(); ++i) {
      inputs.push_back(known(operands[i])->reshaped(evaluate(call.operands[i].shape, {})));
      work_ += inputs.back().size() / kElementsPerWork;
    }
    const std::vector<Tensor> made = tir::interpret(*recipe.kernel, inputs, {{kRank, rank}});
    for (size_t i = 0; i < made.size(); ++i) {
      results[i] = of(made[i]);
      work_ += made[i].size() / kElementsPerWork;
    }
    return results;
  } catch (const Error&) {
    return results;  // It uses a symbol, or a user's kernel leaves its bounds.
  }
}

}  // namespace meshloom::distributed
