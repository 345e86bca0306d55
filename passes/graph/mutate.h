// The rewriting that is offered to passes from outside: checked, and careful of annotations.
#pragma once

#include <functional>

#include "relax_like/builder.h"

namespace meshloom {

// A node that has just been copied into `builder`.
struct Visit {
  const FunctionPtr& function;  // the old function or region
  const Node& node;
  Builder& builder;
  // What each old value has become, the node's own results included; -1 for those still to come.
  const std::vector<Value>& counterparts;
};

// Offers each node to `visitor`, after those of its regions. A replacement must have the types of
// the node's results, and takes over their annotations. Where anything is replaced, unused nodes
// are dropped; where nothing is, `function` itself comes back. Callees are left as they are.
FunctionPtr mutate(const FunctionPtr& function, const Module& module,
                   const std::function<Replacement(const Visit&)>& visitor);

}  // namespace meshloom
