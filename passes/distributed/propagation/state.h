// The choices that the search has made so far, and what they cost.
#pragma once

#include <vector>

#include "passes/distributed/propagation/choices.h"

namespace meshloom::distributed {

class State {
 public:
  // A tensor lies as `presumed` until a choice is made for its site.
  State(const Sites& graph, std::vector<LayoutId> presumed, Layouts& layouts);

  const Choice* choice(SiteId site) const { return choices_[site]; }
  LayoutId at(Slot slot) const { return choices_[slot.site]->layouts[slot.index]; }
  LayoutId home(TensorId tensor) const { return homes_[tensor]; }
  const std::vector<LayoutId>& homes() const { return homes_; }
  const std::vector<LayoutId>& demands(TensorId tensor) const { return demands_[tensor].layouts; }
  const Route& route(TensorId tensor) const;

  double cost_of_moves(TensorId tensor) const;
  double cost_of(const Site& site, const Choice& choice) const;
  double cost_around(SiteId id) const;  // all that depends on the choice there

  // Returns the choice that was there. Either may be null.
  const Choice* choose(SiteId id, const Choice* choice);

 private:
  struct Demands {
    std::vector<LayoutId> layouts;  // sorted
    std::vector<int> users;         // of each

    void add(LayoutId layout, int count);
  };

  const Sites& graph_;
  Layouts& layouts_;
  std::vector<const Choice*> choices_;
  const std::vector<LayoutId> presumed_;
  std::vector<LayoutId> homes_;
  std::vector<Demands> demands_;
};

}  // namespace meshloom::distributed
