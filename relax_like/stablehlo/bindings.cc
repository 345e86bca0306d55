#include "relax_like/stablehlo/bindings.h"

#include <map>
#include <numeric>

#include "relax_like/builder.h"

namespace meshloom::stablehlo {

FunctionPtr bind_unused(FunctionPtr function, const std::vector<Value>& candidates,
                        int64_t& last_group) {
  if (candidates.empty()) return function;
  const std::vector<int> uses = function->use_counts();
  const std::vector<int> producers = function->producers();
  std::map<Value, std::vector<Node>> waiting;  // by operand
  std::vector<bool> moves(function->nodes.size());
  for (const Value value : candidates) {
    if (uses[value] > 0) continue;
    Node node = function->nodes[producers[value]];
    if (!node.attrs.contains("group")) node.attrs["group"] = SymInt(--last_group);
    waiting[node.operands[0]].push_back(node);
    moves[producers[value]] = true;
  }
  if (waiting.empty()) return function;

  Function bound = *function;
  bound.nodes.clear();
  std::vector<Value> current(bound.values.size());
  std::iota(current.begin(), current.end(), 0);
  const auto bind = [&](Value value) {
    if (!waiting.contains(value)) return;
    for (Node& node : waiting[value]) {
      node.operands[0] = std::exchange(current[value], node.results[0]);
      bound.nodes.push_back(node);
    }
  };
  for (const Param& param : bound.params) bind(param.value);
  for (size_t n = 0; n < moves.size(); ++n) {
    if (moves[n]) continue;
    const Node& node = function->nodes[n];
    bound.nodes.emplace_back(node).operands = lookup(current, node.operands);
    for (const Value result : node.results) bind(result);
  }
  bound.results = lookup(current, bound.results);
  // Numbers the values in their new order.
  return rewrite(bound, [](auto&&...) { return Replacement(); });
}

}  // namespace meshloom::stablehlo
