#include "passes/graph/dead_code.h"

#include <algorithm>
#include <ranges>

#include "relax_like/builder.h"

namespace meshloom {

FunctionPtr drop_dead_code(const Function& function) {
  std::vector<bool> live(function.values.size());
  const auto is_live = [&](const Node& node) {
    return std::ranges::any_of(node.results, [&](Value result) -> bool { return live[result]; });
  };
  for (const Value result : function.results) live[result] = true;
  for (const Node& node : std::views::reverse(function.nodes)) {
    if (!is_live(node)) continue;
    for (const Value operand : node.operands) live[operand] = true;
  }
  return rewrite(function, [&](Builder&, const Node& node, const std::vector<Value>&) {
    return is_live(node) ? Replacement() : Replacement(std::in_place);
  });
}

}  // namespace meshloom
