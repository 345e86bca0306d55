#include "relax_like/stablehlo/ordering.h"

#include <algorithm>
#include <map>

#include "relax_like/ops/distributed.h"
#include "relax_like/rank_groups.h"
#include "relax_like/variance.h"

namespace meshloom::stablehlo {
namespace {

FunctionPtr ordered(const FunctionPtr& function, std::map<FunctionPtr, FunctionPtr>& done) {
  if (const auto found = done.find(function); found != done.end()) return found->second;
  Function copy = *function;
  for (Node& node : copy.nodes) {
    if (is_collective(*node.op) && !has_effects(node)) node.attrs["ordered"] = SymInt(1);
    for (FunctionPtr& region : node.regions) region = ordered(region, done);
    if (const auto callee = node.attrs.find("callee"); callee != node.attrs.end()) {
      callee->second = ordered(std::get<FunctionPtr>(callee->second), done);
    }
  }
  return done[function] = std::make_shared<const Function>(std::move(copy));
}

}  // namespace

FunctionPtr ordered_if_apart(const FunctionPtr& function, const Mesh& mesh,
                             const std::function<bool(size_t, const Axis&)>& varies) {
  const auto parts = [&](const Axis& axis) {
    std::vector<bool> params(function->params.size());
    for (size_t i = 0; i < params.size(); ++i) params[i] = !varies || varies(i, axis);
    return axis.size > 1 && communicates_apart(*function, params, mesh, axis);
  };
  std::map<FunctionPtr, FunctionPtr> done;
  return std::ranges::any_of(axes_of(mesh), parts) ? ordered(function, done) : function;
}

}  // namespace meshloom::stablehlo
