#include "passes/distributed/propagation/hoist.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/distributed/axes.h"
#include "passes/distributed/redistribution_plan.h"
#include "passes/graph/dead_code.h"
#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/extern.h"
#include "relax_like/ops/structural.h"

namespace meshloom::distributed {
namespace {

// Whether `node` may run before `owner`, which might not have reached it. A loop might never end,
// and a branch may be what keeps the user's own code within its bounds.
bool may_run_before(const Node& node, const OpDef& owner) {
  const bool is_own_code = node.op == &kCallTir || node.op == &kCallExtern;
  return !has_bodies(node) && !has_effects(node) && !(is_own_code && &owner == &kCase);
}

// Marks the values of a region of `owner` that can be computed before it, from the marked
// parameters.
std::vector<bool> computed_from(const Function& region, const OpDef& owner,
                                const std::vector<bool>& params) {
  std::vector<bool> is_marked(region.values.size());
  for (size_t i = 0; i < params.size(); ++i) is_marked[region.params[i].value] = params[i];
  for (const Node& node : region.nodes) {
    if (!may_run_before(node, owner) ||
        !std::ranges::all_of(node.operands, [&](Value v) -> bool { return is_marked[v]; })) {
      continue;
    }
    for (const Value result : node.results) is_marked[result] = true;
  }
  return is_marked;
}

class Hoister {
 public:
  // `is_fixed` marks the values that the nearest loop around `function` does not change.
  Hoister(const Function& function, std::vector<bool> is_fixed, const Facts& facts,
          const Bindings& sizes)
      : function_(function),
        has_effects_(std::ranges::any_of(function.nodes, has_effects)),
        is_fixed_(std::move(is_fixed)),
        facts_(facts),
        sizes_(sizes) {}

  FunctionPtr run() && {
    if (std::ranges::none_of(function_.nodes, has_bodies)) return drop_dead_code(function_);
    for (const Node& node : function_.nodes) {
      if (node.op != &kRedistribute) continue;
      own_moves_.emplace(node.operands[0], function_.type_of(node.results[0]).str());
    }
    return drop_dead_code(*rewrite(
        function_, [&](Builder& builder, const Node& node, const auto& operands) -> Replacement {
          return has_bodies(node) ? copy_with_bodies(builder, node, operands)
                                  : copy_once(builder, function_, node, operands);
        }));
  }

 private:
  using Move = std::pair<Value, std::string>;  // an operand, and the type that it is moved to

  std::vector<Value> copy_with_bodies(Builder& builder, Node node, std::vector<Value> operands) {
    std::vector<bool> fixed;
    for (const Value operand : node.operands) {
      fixed.push_back(is_loop(*node.op) ? fixed.size() >= node.results.size()
                                        : node.op == &kCase && is_fixed_[operand]);
    }
    for (FunctionPtr& region : node.regions) {
      region = Hoister(*region, computed_from(*region, *node.op, fixed), facts_, sizes_).run();
    }
    // The move of a branch may stand in for a later one, and so pass any node of the function.
    const bool passes_effects = is_loop(*node.op) ? has_effects(node) : has_effects_;
    if (!is_control_flow(*node.op) || passes_effects)
      return builder.copy(function_, node, operands);

    std::vector<std::map<Value, size_t>> hoisted;  // by region: the operand that stands for a value
    for (const FunctionPtr& region : node.regions) {
      hoisted.push_back(hoist(builder, *region, moves_to_hoist(node, *region, fixed), operands));
    }
    const std::vector<Type> types = builder.function().types_of(operands);
    for (size_t i = 0; i < hoisted.size(); ++i) {
      node.regions[i] = with_params(*node.regions[i], types, hoisted[i]);
    }
    return builder.copy(function_, node, operands);
  }

  std::vector<Value> copy_once(Builder& builder, const Function& source, const Node& node,
                               const std::vector<Value>& operands) {
    if (node.op != &kRedistribute) return builder.copy(source, node, operands);
    const auto [found, is_new] =
        moves_.try_emplace({operands[0], source.type_of(node.results[0]).str()});
    if (is_new) found->second = builder.copy(source, node, operands)[0];
    return {found->second};
  }

  bool sends(const Function& region, const Node& node) const {
    const Type& from = region.type_of(node.operands[0]);
    const Sharding to = in_pieces(*region.type_of(node.results[0]).sharding);
    return bytes_sent(plan_redistribution(from.shape, in_pieces(*from.sharding), to, facts_), from,
                      sizes_) > 0;
  }

  // Those that a loop does not change, and those of a branch that are made outside it anyway.
  std::vector<Value> moves_to_hoist(const Node& owner, const Function& region,
                                    const std::vector<bool>& fixed_params) const {
    const std::vector<bool> is_fixed = computed_from(region, *owner.op, fixed_params);
    std::map<Value, Value> outside;
    for (size_t i = 0; owner.op == &kCase && i < region.params.size(); ++i) {
      outside[region.params[i].value] = owner.operands[i];
    }
    const auto is_repeated = [&](const Node& move) {
      const auto operand = outside.find(move.operands[0]);
      return operand != outside.end() &&
             own_moves_.contains({operand->second, region.type_of(move.results[0]).str()});
    };
    std::vector<Value> moves;
    for (const Node& node : region.nodes) {
      if (node.op != &kRedistribute) continue;
      if ((is_fixed[node.results[0]] || is_repeated(node)) && sends(region, node)) {
        moves.push_back(node.results[0]);
      }
    }
    return moves;
  }

  // Adds the moves before the loop or branch, and their results to its operands.
  std::map<Value, size_t> hoist(Builder& builder, const Function& region,
                                const std::vector<Value>& moves, std::vector<Value>& operands) {
    const std::vector<bool> needed = live_values(region, moves);
    std::vector<Value> outside(region.values.size());
    for (size_t i = 0; i < region.params.size(); ++i) outside[region.params[i].value] = operands[i];
    for (const Node& node : region.nodes) {
      if (std::ranges::none_of(node.results, [&](Value v) { return needed[v]; })) continue;
      const std::vector<Value> made =
          copy_once(builder, region, node, lookup(outside, node.operands));
      for (size_t i = 0; i < made.size(); ++i) outside[node.results[i]] = made[i];
    }
    std::map<Value, size_t> positions;
    for (const Value move : moves) {
      positions[move] = operands.size();
      operands.push_back(outside[move]);
    }
    return positions;
  }

  static FunctionPtr with_params(const Function& region, const std::vector<Type>& types,
                                 const std::map<Value, size_t>& hoisted) {
    Function wider = region;
    for (size_t i = region.params.size(); i < types.size(); ++i) {
      wider.params.push_back({static_cast<Value>(wider.values.size())});
      wider.values.push_back({types[i]});
    }
    return drop_dead_code(
        *rewrite(wider, [&](Builder& builder, const Node& node, const auto&) -> Replacement {
          const auto found = node.results.empty() ? hoisted.end() : hoisted.find(node.results[0]);
          if (found == hoisted.end()) return std::nullopt;
          return {{builder.function().params[found->second].value}};
        }));
  }

  const Function& function_;
  const bool has_effects_;
  const std::vector<bool> is_fixed_;  // by value
  const Facts& facts_;
  const Bindings& sizes_;
  std::set<Move> own_moves_;     // of `function_`, outside its regions
  std::map<Move, Value> moves_;  // made so far
};

}  // namespace

FunctionPtr hoist_moves(const Function& function, const Facts& facts, const Bindings& sizes) {
  return Hoister(function, std::vector<bool>(function.values.size()), facts, sizes).run();
}

}  // namespace meshloom::distributed
