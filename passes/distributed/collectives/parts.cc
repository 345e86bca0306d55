#include "passes/distributed/collectives/parts.h"

#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {

bool Part::meets(const Part& other) const {
  return is_send() == other.is_receive() && is_receive() == other.is_send() &&
         collective->channel == other.collective->channel &&
         (seat->team == other.seat->team || team() == other.team());
}

bool Part::agrees_with(const Part& other) const {
  const runtime::Collective& mine = *collective;
  const runtime::Collective& theirs = *other.collective;
  return (mine.kind == theirs.kind || is_send() || is_receive()) && mine.dtype == theirs.dtype &&
         mine.reducer == theirs.reducer &&
         (is_send() || is_receive() ||
          ((seat->target == other.rank) == (other.seat->source == rank) &&
           (seat->source == other.rank) == (other.seat->target == rank)));
}

std::string Part::str() const {
  std::string text(name_of(collective->kind));
  if (runtime::reduces(collective->kind))
    text += fmt::format(" ({})", name_of(collective->reducer));
  text += fmt::format(" of {} x {}", collective->elements, name_of(collective->dtype));
  if (!is_in_pairs(collective->kind)) text += fmt::format(" among ranks [{}]", join(team()));
  if (seat->source != runtime::kNobody) text += fmt::format(" from rank {}", seat->source);
  if (seat->target != runtime::kNobody) text += fmt::format(" to rank {}", seat->target);
  if (is_send() || is_receive()) text += fmt::format(" on channel {}", collective->channel);
  return node->location.known() ? text + " at " + node->location.str() : text;
}

Part Parts::of(const Function& function, const Node& node, int64_t rank) {
  auto found = seated_.find(&node);
  if (found == seated_.end()) {
    const runtime::Collective collective = collective_of(OpCall::of(function, node));
    found = seated_.try_emplace(&node, collective, runtime::Seating(collective, devices_)).first;
  }
  return {&node, &found->second.first, &found->second.second.seats[rank], rank};
}

}  // namespace meshloom::distributed
