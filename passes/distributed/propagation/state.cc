#include "passes/distributed/propagation/state.h"

#include <algorithm>
#include <utility>

namespace meshloom::distributed {

State::State(const Sites& graph, std::vector<LayoutId> presumed, Layouts& layouts)
    : graph_(graph),
      layouts_(layouts),
      choices_(graph.sites.size()),
      presumed_(std::move(presumed)),
      homes_(presumed_),
      demands_(graph.tensors.size()) {}

const Route& State::route(TensorId tensor) const {
  return layouts_.route(graph_.tensors[tensor].type, homes_[tensor], demands(tensor));
}

double State::cost_of_moves(TensorId tensor) const {
  const std::vector<LayoutId>& needed = demands(tensor);
  const bool stays = needed.empty() || (needed.size() == 1 && needed[0] == homes_[tensor]);
  return stays ? 0 : route(tensor).cost * graph_.tensors[tensor].runs;
}

// A table that a loop reads piece by piece is priced as if gathered for every piece. Otherwise
// the stacked weights of all layers would be gathered before the loop, and held throughout.
double State::cost_of(const Site& site, const Choice& choice) const {
  double cost = choice.cost * site.runs;
  for (size_t i = 0; site.runs > 1 && i < site.kind->operands(); ++i) {
    if (!site.kind->looks_up_in(i)) continue;
    const TensorId table = site.tensors[i];
    cost += (site.runs - 1) *
            layouts_.growth(graph_.tensors[table].type, presumed_[table], choice.layouts[i]);
  }
  return cost;
}

double State::cost_around(SiteId id) const {
  const Site& site = graph_.sites[id];
  double cost = choices_[id] == nullptr ? 0 : cost_of(site, *choices_[id]);
  for (auto tensor = site.tensors.begin(); tensor != site.tensors.end(); ++tensor) {
    if (std::find(site.tensors.begin(), tensor, *tensor) == tensor) cost += cost_of_moves(*tensor);
  }
  return cost;
}

const Choice* State::choose(SiteId id, const Choice* choice) {
  const Site& site = graph_.sites[id];
  for (size_t slot = 0; slot < site.tensors.size(); ++slot) {
    const TensorId tensor = site.tensors[slot];
    if (slot >= site.kind->operands()) {
      if (choice != nullptr) homes_[tensor] = choice->layouts[slot];
      continue;
    }
    if (choices_[id] != nullptr) demands_[tensor].add(choices_[id]->layouts[slot], -1);
    if (choice != nullptr) demands_[tensor].add(choice->layouts[slot], 1);
  }
  return std::exchange(choices_[id], choice);
}

void State::Demands::add(LayoutId layout, int count) {
  const auto i = std::ranges::lower_bound(layouts, layout) - layouts.begin();
  if (i == std::ssize(layouts) || layouts[i] != layout) {
    layouts.insert(layouts.begin() + i, layout);
    users.insert(users.begin() + i, 0);
  }
  users[i] += count;
  if (users[i] > 0) return;
  layouts.erase(layouts.begin() + i);
  users.erase(users.begin() + i);
}

}  // namespace meshloom::distributed
