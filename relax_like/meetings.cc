#include "relax_like/meetings.h"

#include <algorithm>
#include <set>

#include "relax_like/ops/distributed.h"
#include "relax_like/spmd_reference.h"

namespace meshloom {
namespace {

using enum runtime::Collective::Kind;

// The devices that a chain of `pairs` leads to from `rank`, in either direction.
Extents connected(const std::vector<Extents>& pairs, int64_t rank) {
  std::set<int64_t> found{rank};
  for (const int side : {0, 1}) {
    std::map<int64_t, int64_t> next;
    for (const Extents& pair : pairs) next[pair[side]] = pair[1 - side];
    for (auto at = next.find(rank); at != next.end() && found.insert(at->second).second;) {
      at = next.find(at->second);
    }
  }
  return {found.begin(), found.end()};
}

// Leaves only the groups that bear on `rank`, and gives the devices that it deals with.
Extents narrow_to(int64_t rank, runtime::Collective& collective) {
  std::vector<Extents>& groups = collective.groups;
  if (collective.kind == Permute) {
    Extents members = connected(groups, rank);
    std::erase_if(
        groups, [&](const Extents& pair) { return !std::ranges::binary_search(members, pair[0]); });
    std::ranges::sort(groups);
    return members;
  }
  if (runtime::is_in_pairs(collective.kind)) {
    const int own = collective.kind == Send ? 0 : 1;
    std::erase_if(groups, [&](const Extents& pair) { return pair[own] != rank; });
    return groups.empty() ? Extents() : Extents{groups[0][1 - own]};
  }
  std::erase_if(groups, [&](const Extents& group) { return std::ranges::count(group, rank) == 0; });
  return groups.empty() ? Extents() : groups[0];
}

}  // namespace

// What is cut and joined on dimension 0 is a run of elements, whatever its shape.
bool Meetings::Visit::matches(const Visit& other) const {
  const auto key = [](const Visit& v) {
    const bool is_flat = v.cut == 0 && v.joined == 0;
    return std::tuple(v.collective.kind, v.collective.groups, v.collective.reducer, v.given.dtype(),
                      v.cut, v.joined, is_flat ? Extents{v.given.size()} : v.given.shape());
  };
  return key(*this) == key(other);
}

std::string Meetings::Visit::str() const {
  std::string text = fmt::format("{} of {}", name_of(collective.kind), given.type_name());
  if (runtime::reduces(collective.kind)) text += fmt::format(" by {}", name_of(collective.reducer));
  if (cut != 0) text += fmt::format(" cut along {}", cut);
  if (joined != 0) text += fmt::format(" joined along {}", joined);
  if (collective.kind == Send || collective.kind == Receive) {
    text += fmt::format(" on channel {}", collective.channel);
  } else {
    const auto list = [](const Extents& group) { return "[" + join(group) + "]"; };
    text += " among " + join(collective.groups, ", ", list);
  }
  return where.known() ? text + " at " + where.str() : text;
}

void Meetings::arrive(int64_t rank, const OpCall& call, const std::vector<Tensor>& operands,
                      const Bindings& symbols, const Location& where) {
  Visit& visit = visits_[rank].emplace(Visit{.collective = collective_of(call), .where = where});
  visit.members = narrow_to(rank, visit.collective);
  if (!call.results.empty()) {
    const Type& type = call.results[0];
    visit.result = Tensor::filled({type.dtype, 0}, evaluate(type.shape, symbols));
  }
  visit.given = operands.empty() ? *visit.result : operands[0];
  const auto dimension = [&](const char* name) {
    return call.dimension(name, visit.given.shape().size());
  };
  const auto kind = visit.collective.kind;
  if (kind == AllGather) visit.joined = dimension("dim");
  if (kind == ReduceScatter) visit.cut = dimension("dim");
  if (kind == AllToAll)
    std::tie(visit.cut, visit.joined) = std::pair(dimension("to"), dimension("from"));

  visit.is_over = visit.collective.groups.empty() || kind == Send;
  if (visit.collective.groups.empty() || kind == Receive) return;
  if (kind == Send) {
    queues_[{rank, visit.members[0], visit.collective.channel}].push_back(visit);
    return;
  }
  const auto is_here = [&](int64_t member) { return waits_among(member, visit.members); };
  if (std::ranges::all_of(visit.members, is_here)) hold(visit.members);
}

bool Meetings::waits_among(int64_t rank, const Extents& members) const {
  const std::optional<Visit>& visit = visits_[rank];
  return visit && !visit->is_over && visit->collective.kind != Receive && visit->members == members;
}

void Meetings::hold(const Extents& members) {
  const Visit& first = *visits_[members[0]];
  Shards given;
  for (const int64_t rank : members) {
    Visit& visit = *visits_[rank];
    if (!visit.matches(first)) {
      fail_at(first.where, "device {} calls {}, but device {} calls {}", members[0], first.str(),
              rank, visit.str());
    }
    given.push_back(visit.given.reshaped(first.given.shape()));
    visit.is_over = true;
  }
  const auto give = [&](int64_t rank, const Tensor& tensor) {
    std::optional<Tensor>& result = visits_[rank]->result;
    result = tensor.reshaped(result->shape());
  };
  if (first.collective.kind == Permute) {
    for (const Extents& pair : first.collective.groups) give(pair[1], visits_[pair[0]]->given);
    return;
  }
  const Shards results = exchange(first.collective, given, first.cut, first.joined);
  for (size_t i = 0; i < members.size(); ++i) give(members[i], results[i]);
}

void Meetings::receive(int64_t rank) {
  Visit& visit = *visits_[rank];
  std::deque<Visit>& queue = queues_[{visit.members[0], rank, visit.collective.channel}];
  if (queue.empty()) return;
  const Tensor& sent = queue.front().given;
  if (sent.dtype() != visit.given.dtype() || sent.size() != visit.given.size()) {
    fail_at(visit.where, "device {} calls {}, but device {} calls {}", rank, visit.str(),
            visit.members[0], queue.front().str());
  }
  visit.result = sent.reshaped(visit.given.shape());
  visit.is_over = true;
  queue.pop_front();
}

std::optional<std::vector<Tensor>> Meetings::leave(int64_t rank) {
  std::optional<Visit>& visit = visits_[rank];
  if (!visit->is_over && visit->collective.kind == Receive) receive(rank);
  if (!visit->is_over) return std::nullopt;
  std::vector<Tensor> results;
  if (visit->result) results.push_back(*visit->result);
  visit.reset();
  return results;
}

void Meetings::fail_waiting(int64_t rank, const Extents& present) const {
  const Visit& visit = *visits_[rank];
  const int64_t other = *std::ranges::find_if(visit.members, [&](int64_t member) {
    return visit.collective.kind == Receive || !waits_among(member, visit.members);
  });
  const std::string state = visits_[other] ? "waits in " + visits_[other]->str()
                            : std::ranges::count(present, other) > 0 ? "has come to its end"
                                                                     : "has taken another way";
  fail_at(visit.where, "deadlock: device {} waits in {} for device {}, which {}", rank, visit.str(),
          other, state);
}

void Meetings::check_all_received() const {
  for (const auto& [key, queue] : queues_) {
    if (queue.empty()) continue;
    fail_at(queue.front().where, "device {} calls {}, but device {} never receives it",
            std::get<0>(key), queue.front().str(), std::get<1>(key));
  }
}

}  // namespace meshloom
