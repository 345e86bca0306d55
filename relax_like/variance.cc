#include "relax_like/variance.h"

#include <algorithm>
#include <map>

#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/manual.h"
#include "relax_like/ops/structural.h"
#include "tir/traverse.h"

namespace meshloom {
namespace {

using Flags = std::vector<bool>;
using Formulas = std::map<Value, SymInt>;

bool any(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

void include(Flags& flags, const Flags& more) {
  for (size_t i = 0; i < more.size(); ++i) flags[i] = flags[i] || more[i];
}

// The value of an unsigned scalar in terms of `rank`. JAX writes the position along one axis as
// partition_id / stride % size, and only the last of these values is the same along the others.
std::optional<SymInt> formula_of(const Function& function, const Node& node,
                                 const Formulas& known) {
  if (node.results.size() != 1 || function.type_of(node.results[0]).plain() != Type{DType::U32}) {
    return std::nullopt;
  }
  if (node.op == &kConstant) return std::get<Tensor>(node.attrs.at("value")).at(0).to_int();
  if (node.op == &kCallTir && node.operands.empty()) {
    const tir::Block* block = std::get<tir::KernelPtr>(node.attrs.at("kernel"))->only_block();
    const auto* index = block ? tir::strip_cast(block->value).as<tir::Index>() : nullptr;
    return index && index->value.uses(kRank) ? std::optional(index->value) : std::nullopt;
  }
  const bool divides = node.op->name == "div";
  if (!divides && node.op->name != "rem") return std::nullopt;
  const auto value = known.find(node.operands[0]);
  const auto by = known.find(node.operands[1]);
  if (value == known.end() || by == known.end() || !by->second.is_constant() || by->second == 0) {
    return std::nullopt;
  }
  return divides ? floordiv(value->second, by->second) : mod(value->second, by->second);
}

bool uses_rank(const tir::Kernel& kernel) {
  const tir::Block* block = kernel.only_block();
  bool found = false;
  if (block == nullptr) return true;
  tir::walk(block->value, [&](const tir::Expr& expr) {
    const auto* index = expr.as<tir::Index>();
    found = found || (index != nullptr && index->value.uses(kRank));
  });
  return found;
}

class Analysis {
 public:
  Analysis(const Mesh& mesh, const Axis& axis) : mesh_(mesh), axis_(axis) {}

  const Flags& results(const Function& function, const Flags& params) {
    if (const auto found = done_.find({&function, params}); found != done_.end()) {
      return found->second;
    }
    Flags varies(function.values.size());
    const auto of = [&](const std::vector<Value>& values) {
      Flags flags;
      for (const Value value : values) flags.push_back(varies[value]);
      return flags;
    };
    for (size_t i = 0; i < params.size(); ++i) varies[function.params[i].value] = params[i];
    Formulas formulas;
    for (const Node& node : function.nodes) {
      const std::optional<SymInt> formula = formula_of(function, node, formulas);
      if (formula) formulas[node.results[0]] = *formula;
      const Flags made = formula ? Flags{differs(*formula)} : step(node, of(node.operands));
      for (size_t i = 0; i < node.results.size(); ++i) varies[node.results[i]] = made[i];
    }
    return done_[{&function, params}] = of(function.results);
  }

  bool communicates_apart() const { return apart_; }

 private:
  bool differs(const SymInt& formula) const {
    if (!formula.uses(kRank)) return false;
    const auto at = [&](int64_t rank) { return formula.evaluate({{kRank, rank}}); };
    for (int64_t rank = 0; rank < mesh_.devices(); ++rank) {
      if (rank / axis_.stride % axis_.size > 0 && at(rank) != at(rank - axis_.stride)) return true;
    }
    return false;
  }

  Flags step(const Node& node, const Flags& operands) {
    if (node.op == &kCall)
      return results(*std::get<FunctionPtr>(node.attrs.at("callee")), operands);
    if (node.op == &kLocal) return results(*node.regions[0], operands);
    if (is_loop(*node.op)) return loop(node, operands);
    if (node.op == &kCase) {
      apart_ = apart_ || (operands[0] && communicates(node));
      Flags made(node.results.size(), operands[0]);
      for (const FunctionPtr& branch : node.regions) include(made, results(*branch, operands));
      return made;
    }
    if (node.op == &kSend || node.op == &kReceive) return Flags(node.results.size(), true);
    if (const OpDef* op = is_collective(*node.op) ? node.op : per_device_twin(*node.op)) {
      const Axes& over = std::get<Sharding>(node.attrs.at("over")).dims[0].axes;
      const bool gives_all_the_same =
          (op == &kAllReduce || op == &kAllGather || op == &kCollectiveBroadcast) &&
          !node.attrs.contains("groups");
      // The other members of an ordered collective may bring values that are not seen here.
      const bool given = operands[0] || node.attrs.contains("ordered");
      return {gives_all_the_same ? given && std::ranges::count(over, axis_) == 0
                                 : given || conflicts(over, axis_)};
    }
    const bool asks =
        node.op == &kCallTir && uses_rank(*std::get<tir::KernelPtr>(node.attrs.at("kernel")));
    return Flags(node.results.size(), asks || any(operands));
  }

  Flags loop(const Node& node, Flags state) {
    Flags before;
    do {
      before = state;
      include(state, results(*node.regions.back(), before));
    } while (before != state);
    const bool ends_apart = node.op == &kWhile && results(*node.regions[0], state)[0];
    apart_ = apart_ || (ends_apart && communicates(node));
    return ends_apart ? Flags(state.size(), true) : state;
  }

  const Mesh& mesh_;
  const Axis& axis_;
  bool apart_ = false;
  std::map<std::pair<const Function*, Flags>, Flags> done_;
};

}  // namespace

std::vector<bool> varying_results(const Function& function, const std::vector<bool>& params,
                                  const Mesh& mesh, const Axis& axis) {
  return Analysis(mesh, axis).results(function, params);
}

bool communicates_apart(const Function& function, const std::vector<bool>& params, const Mesh& mesh,
                        const Axis& axis) {
  Analysis analysis(mesh, axis);
  analysis.results(function, params);
  return analysis.communicates_apart();
}

}  // namespace meshloom
