// The second half of PropagateSharding: a choice for every site, at the least cost that it finds.
#pragma once

#include <vector>

#include "passes/distributed/propagation/sites.h"

namespace meshloom::distributed {

struct Solution {
  std::vector<std::vector<LayoutId>> layouts;  // by site and slot
  std::vector<const Route*> routes;            // by tensor
  // By tensor, where it lay before traffic was moved around: what its users were first offered.
  std::vector<LayoutId> first_homes;

  LayoutId at(Slot slot) const { return layouts[slot.site][slot.index]; }
};

Solution search(const Sites& graph, const std::vector<LayoutId>& wishes, Layouts& layouts);

}  // namespace meshloom::distributed
