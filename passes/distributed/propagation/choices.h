// The ways in which one site can run.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "passes/distributed/propagation/sites.h"

namespace meshloom::distributed {

struct Choice {
  std::vector<LayoutId> layouts;  // by slot
  double cost;                    // of one run, in bytes sent: its own traffic, and its work

  auto operator<=>(const Choice&) const = default;
};

class Choices {
 public:
  explicit Choices(Layouts& layouts) : layouts_(layouts) {}

  // Those that hold the slot `lead` as near to `around[lead]` as the site allows, and take the rest
  // from the other layouts around it, or from nowhere. There is at least one.
  const std::vector<const Choice*>& near(const SiteKind& kind, size_t lead,
                                         const std::vector<LayoutId>& around);

 private:
  Layouts& layouts_;
  std::set<Choice> all_;
  std::map<std::tuple<const SiteKind*, size_t, std::vector<LayoutId>>, std::vector<const Choice*>,
           std::less<>>
      near_;
};

}  // namespace meshloom::distributed
