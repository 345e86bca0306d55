#include "passes/distributed/propagation/hoist.h"

#include <algorithm>
#include <map>

#include "passes/distributed/axes.h"
#include "passes/distributed/redistribution_plan.h"
#include "passes/graph/dead_code.h"
#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

class Hoister {
 public:
  Hoister(const Function& function, const Facts& facts, const Bindings& sizes)
      : function_(function), facts_(facts), sizes_(sizes) {}

  Replacement operator()(Builder& builder, const Node& node, const std::vector<Value>& operands) {
    if (!is_loop(*node.op)) return copy_once(builder, function_, node, operands);
    Node loop = node;
    std::vector<Value> extended = operands;
    std::vector<std::map<Value, size_t>> hoisted;  // by region: the operand that stands for a value
    for (const FunctionPtr& region : node.regions) {
      hoisted.push_back(hoist(builder, *region, node.results.size(), extended));
    }
    const std::vector<Type> types = builder.function().types_of(extended);
    for (size_t i = 0; i < hoisted.size(); ++i) {
      loop.regions[i] = with_params(*node.regions[i], types, hoisted[i]);
    }
    return builder.copy(function_, loop, extended);
  }

 private:
  std::vector<Value> copy_once(Builder& builder, const Function& source, const Node& node,
                               const std::vector<Value>& operands) {
    if (node.op != &kRedistribute) return builder.copy(source, node, operands);
    const auto [found, is_new] =
        moves_.try_emplace({operands[0], source.type_of(node.results[0]).str()});
    if (is_new) found->second = builder.copy(source, node, operands)[0];
    return {found->second};
  }

  bool sends(const Function& region, const Node& node) const {
    if (node.op != &kRedistribute) return false;
    const Type& from = region.type_of(node.operands[0]);
    const Sharding to = in_pieces(*region.type_of(node.results[0]).sharding);
    return bytes_sent(plan_redistribution(from.shape, in_pieces(*from.sharding), to, facts_), from,
                      sizes_) > 0;
  }

  std::vector<Value> unchanging_moves(const Function& region, size_t carried) const {
    std::vector<bool> is_fixed(region.values.size());
    for (size_t i = carried; i < region.params.size(); ++i) is_fixed[region.params[i].value] = true;
    std::vector<Value> moves;
    for (const Node& node : region.nodes) {
      // A loop that would not have been reached might never end.
      if (has_bodies(node) ||
          !std::ranges::all_of(node.operands, [&](Value v) -> bool { return is_fixed[v]; })) {
        continue;
      }
      for (const Value result : node.results) is_fixed[result] = true;
      if (sends(region, node)) moves.push_back(node.results[0]);
    }
    return moves;
  }

  // Adds the moves before the loop, and their results to its operands.
  std::map<Value, size_t> hoist(Builder& builder, const Function& region, size_t carried,
                                std::vector<Value>& operands) {
    const std::vector<Value> moves = unchanging_moves(region, carried);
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
  const Facts& facts_;
  const Bindings& sizes_;
  std::map<std::pair<Value, std::string>, Value> moves_;  // by operand and type
};

}  // namespace

FunctionPtr hoist_moves(const Function& function, const Facts& facts, const Bindings& sizes) {
  return map_bodies(function, [&](const Function& body) {
    const auto loops = [](const Node& node) { return is_loop(*node.op); };
    if (std::ranges::none_of(body.nodes, loops)) return drop_dead_code(body);
    return drop_dead_code(*rewrite(body, Hoister(body, facts, sizes)));
  });
}

}  // namespace meshloom::distributed
