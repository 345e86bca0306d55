#include "passes/memory/storage.h"

#include <algorithm>
#include <numeric>

#include "relax_like/ops/structural.h"

namespace meshloom {

Storage::Storage(const Function& function)
    : owner(function.values.size()),
      last_use(function.values.size(), -1),
      end(static_cast<int>(function.nodes.size())) {
  std::iota(owner.begin(), owner.end(), 0);
  std::vector<bool> read_only(owner.size());
  for (const Param& param : function.params) read_only[param.value] = !param.donated;
  for (int i = 0; i < end; ++i) {
    const Node& node = function.nodes[i];
    if (node.op == &kReshape) owner[node.results[0]] = owner[node.operands[0]];
    if (node.op == &kConstant) read_only[node.results[0]] = true;
    for (const Value operand : node.operands) last_use[owner[operand]] = i;
    for (const Value result : node.results) last_use[owner[result]] = i;
  }
  for (const Value result : function.results) last_use[owner[result]] = end;

  for (int i = 0; i < end; ++i) {
    const Node& node = function.nodes[i];
    if (node.op == &kReshape) owner[node.results[0]] = owner[node.operands[0]];
    if (node.op != &kCallTir) continue;
    const std::optional<int> updates = std::get<tir::KernelPtr>(node.attrs.at("kernel"))->updates;
    if (!updates) continue;
    const Value base = owner[node.operands[*updates]];
    const auto uses = std::ranges::count(node.operands, base, [&](Value v) { return owner[v]; });
    if (read_only[base] || last_use[base] != i || uses != 1) continue;
    owner[node.results[0]] = base;
    last_use[base] = last_use[node.results[0]];
  }
}

}  // namespace meshloom
