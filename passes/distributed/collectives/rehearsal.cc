// Each rank walks on until it stops. A collective is held once its whole team has come to it, and a
// send once its receiver has; if that leaves all ranks waiting, a channel is made to buffer.
//
// When only forks are left, the ranks that stand at them play each region as a scene of its own,
// which must be complete: they talk only to ranks that are sure to go the same way, and every way
// leaves the same messages queued. One trip stands for all the trips of a loop. It starts from the
// equalities among the carried values that hold before the loop, and is played again with fewer
// until it keeps them all. In
//
//   %i, %x = while(%zero, %own) { lt(%i, %n) } { add(%i, %one), ccl.allreduce(%x) }
//
// all ranks have one %i before a trip and one after it, so they make the same number of trips.
#include "passes/distributed/collectives/rehearsal.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <map>
#include <tuple>

#include "passes/distributed/collectives/parts.h"
#include "passes/distributed/collectives/walker.h"
#include "relax_like/ops/control.h"

namespace meshloom::distributed {
namespace {

using Kind = runtime::Collective::Kind;

constexpr int64_t kBaseWork = 200'000;
constexpr int64_t kWorkPerNode = 32;  // on each rank

struct Stop : std::exception {
  Stop(Verdict::Kind kind, Location where, std::string why)
      : verdict{kind, std::move(where), std::move(why)} {}
  Verdict verdict;
};

struct Choice {
  const Node* fork;
  Number number;  // ranks that have the same go the same way
};

struct Actor {
  Walker walker;
  std::vector<Choice> path;  // the forks that it is inside
};

using Scene = std::map<int64_t, Actor>;  // by rank
// The sends that have not been received, by pair and channel. No queue is empty.
using Queues = std::map<std::pair<Extents, int64_t>, std::deque<Part>>;

int64_t count_nodes(const Function& function) {
  int64_t count = 0;
  for (const Node& node : function.nodes) {
    ++count;
    for (const FunctionPtr& region : node.regions) count += count_nodes(*region);
  }
  return count;
}

void check_fit(const Part& a, const Part& b) {
  const SymInt difference = a.collective->elements - b.collective->elements;
  if (a.agrees_with(b) && difference == 0) return;
  const bool is_sure = !a.agrees_with(b) || difference.is_constant();
  throw Stop(
      is_sure ? Verdict::Kind::Refuted : Verdict::Kind::Open, a.node->location,
      fmt::format("rank {} issues {}, where rank {} issues {}", a.rank, a.str(), b.rank, b.str()));
}

void check_same(const Queues& a, const Queues& b, const Node& fork) {
  const auto is_alike = [](const Part& x, const Part& y) {
    return x.collective->dtype == y.collective->dtype &&
           x.collective->elements == y.collective->elements;
  };
  if (std::ranges::equal(a, b, [&](const auto& x, const auto& y) {
        return x.first == y.first && std::ranges::equal(x.second, y.second, is_alike);
      })) {
    return;
  }
  throw Stop(
      Verdict::Kind::Open, fork.location,
      fmt::format("the sends that are still to be received depend on the way through this {}",
                  fork.op->name));
}

void check_same_way(const Scene& scene, const Part& part) {
  const std::vector<Choice>& path = scene.at(part.rank).path;
  if (path.empty()) return;
  for (const int64_t member : part.team()) {
    auto apart = path.end() - 1;
    if (const auto other = scene.find(member); other != scene.end()) {
      apart =
          std::ranges::mismatch(path, other->second.path, {}, &Choice::number, &Choice::number).in1;
    }
    if (apart == path.end()) continue;
    throw Stop(
        Verdict::Kind::Open, apart->fork->location,
        fmt::format("ranks {} and {} may go different ways at this {}, in which rank {} issues {}",
                    part.rank, member, apart->fork->op->name, part.rank, part.str()));
  }
}

class Rehearsal {
 public:
  Rehearsal(const Function& function, int64_t devices, bool unrolls)
      : function_(function),
        devices_(devices),
        unrolls_(unrolls),
        work_left_(kBaseWork + kWorkPerNode * count_nodes(function) * devices),
        parts_(devices) {}

  Verdict run() {
    Scene scene;
    for (int64_t rank = 0; rank < devices_; ++rank) {
      scene.emplace(rank, Actor{{numbers_, rank, unrolls_, function_, arguments_of(rank)}});
    }
    play(scene);
    if (queues_.empty()) return {.buffered = buffered_};
    const Part& send = queues_.begin()->second.front();
    return {Verdict::Kind::Refuted, send.node->location,
            fmt::format("rank {} issues {}, but rank {} finishes without receiving it", send.rank,
                        send.str(), send.seat->target)};
  }

 private:
  // Replicas of a shard are equal.
  Numbers arguments_of(int64_t rank) {
    Numbers arguments;
    for (size_t i = 0; i < function_.params.size(); ++i) {
      int64_t holder = rank;
      if (function_.global && !function_.global->grid) {
        const std::optional<Sharding>& sharding = function_.global->params[i].sharding;
        if (!sharding || sharding->partial.empty()) {
          holder = sharding ? sharding->layout().first_replica(rank) : 0;
        }
      }
      arguments.push_back(numbers_.of(fmt::format("argument {} of {}", i, holder)));
    }
    return arguments;
  }

  void play(Scene& scene) {
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (auto& [rank, actor] : scene) {
        while (actor.walker.step() || communicate(scene, rank)) {
          has_moved = true;
          spend(actor);
        }
      }
      has_moved = has_moved || buffer_a_channel(scene) || play_forks(scene);
    }
    for (const auto& [rank, actor] : scene) {
      if (!actor.walker.is_done()) explain_waiting(scene, rank);
    }
  }

  void spend(const Actor& actor) {
    if (--work_left_ > numbers_.work()) return;
    throw Stop(Verdict::Kind::Open,
               actor.path.empty() ? function_.location : actor.path[0].fork->location,
               "the program is too long to follow");
  }

  // The part at which the rank has stopped, if any.
  std::optional<Part> part_of(const Scene& scene, int64_t rank) {
    const Walker& walker = scene.at(rank).walker;
    if (!walker.is_at_collective()) return std::nullopt;
    return parts_.of(walker.function(), walker.node(), rank);
  }

  // A member of the team that has not come.
  std::optional<int64_t> missing(const Scene& scene, const Part& part) {
    if (part.is_send() || part.is_receive()) {
      const int64_t peer = part.is_send() ? part.seat->target : part.seat->source;
      return has_come(scene, peer, part) ? std::nullopt : std::optional(peer);
    }
    // Ranks walk in order, so the last is the likeliest.
    const auto found = std::find_if(part.team().rbegin(), part.team().rend(),
                                    [&](int64_t member) { return !has_come(scene, member, part); });
    return found == part.team().rend() ? std::nullopt : std::optional(*found);
  }

  bool has_come(const Scene& scene, int64_t rank, const Part& part) {
    const std::optional<Part> other = part_of(scene, rank);
    return other && other->seat->team != nullptr && part.meets(*other);
  }

  // Takes the rank past its collective, if it need not wait.
  bool communicate(Scene& scene, int64_t rank) {
    const std::optional<Part> part = part_of(scene, rank);
    if (!part) return false;
    if (part->seat->team != nullptr) {
      check_same_way(scene, *part);
      if (!part->is_send() && !part->is_receive()) return hold(scene, *part);
      if (!(part->is_send() ? send(scene, *part) : receive(*part))) return false;
    }
    scene.at(rank).walker.pass({numbers_.fresh()});
    return true;
  }

  bool send(Scene& scene, const Part& part) {
    const int64_t channel = part.collective->channel;
    const bool must_wait = !buffered_.contains(channel);
    if (must_wait && missing(scene, part)) return false;
    queues_[{part.team(), channel}].push_back(part);
    if (must_wait) communicate(scene, part.seat->target);
    return true;
  }

  bool receive(const Part& part) {
    const auto queue = queues_.find({part.team(), part.collective->channel});
    if (queue == queues_.end()) return false;
    check_fit(queue->second.front(), part);
    queue->second.pop_front();
    if (queue->second.empty()) queues_.erase(queue);
    return true;
  }

  bool hold(Scene& scene, const Part& part) {
    if (missing(scene, part)) return false;
    std::vector<Part> members;
    Numbers inputs;
    for (const int64_t rank : part.team()) {
      const Walker& walker = scene.at(rank).walker;
      members.push_back(parts_.of(walker.function(), walker.node(), rank));
      inputs.push_back(walker.operands()[0]);
      check_fit(members[0], members.back());
    }
    const Kind kind = part.collective->kind;
    const Number whole =
        numbers_.of(fmt::format("{} {}", name_of(kind), name_of(part.collective->reducer)), inputs);
    for (const Part& member : members) {
      Number result = kind == Kind::Broadcast ? inputs[0] : whole;
      if (kind == Kind::Permute) {
        result = permuted(members, inputs, member);
      } else if (kind != Kind::Broadcast && kind != Kind::AllReduce && kind != Kind::AllGather) {
        result = numbers_.of(fmt::format("share {}", member.seat->position), {whole});
      }
      scene.at(member.rank).walker.pass({result});
    }
    return true;
  }

  Number permuted(const std::vector<Part>& members, const Numbers& inputs, const Part& member) {
    const auto target = std::ranges::find(members, member.seat->target, &Part::rank);
    if (target != members.end()) check_fit(member, *target);
    const auto source = std::ranges::find(members, member.seat->source, &Part::rank);
    if (source == members.end()) return numbers_.fresh();
    check_fit(*source, member);
    return inputs[source - members.begin()];
  }

  // The part of `rank`, that of the rank for which it waits, and so on, each once.
  std::vector<Part> chain_from(const Scene& scene, int64_t rank) {
    std::vector<Part> chain;
    while (std::ranges::count(chain, rank, &Part::rank) == 0) {
      const std::optional<Part> part = part_of(scene, rank);
      if (!part) break;
      chain.push_back(*part);
      rank = missing(scene, *part).value_or(rank);
    }
    return chain;
  }

  // Of sends that wait behind one another, only the last may need it.
  bool buffer_a_channel(const Scene& scene) {
    for (const auto& [rank, actor] : scene) {
      const std::optional<Part> part = part_of(scene, rank);
      if (!part || !part->is_send()) continue;
      const std::vector<Part> chain = chain_from(scene, rank);
      const auto last = std::find_if(chain.rbegin(), chain.rend(), std::mem_fn(&Part::is_send));
      buffered_.insert(last->collective->channel);
      return true;
    }
    return false;
  }

  [[noreturn]] void explain_waiting(const Scene& scene, int64_t rank) {
    const Part last = chain_from(scene, rank).back();
    const int64_t peer = missing(scene, last).value_or(last.rank);
    const std::string waits =
        fmt::format("rank {} waits in {} for rank {}", last.rank, last.str(), peer);
    if (const std::optional<Part> other = part_of(scene, peer)) {
      throw Stop(Verdict::Kind::Refuted, last.node->location,
                 fmt::format("{}, which waits in {}", waits, other->str()));
    }
    const std::vector<Choice>& path = scene.at(peer).path;
    if (path.empty()) {
      throw Stop(Verdict::Kind::Refuted, last.node->location,
                 waits + ", which finishes without it");
    }
    throw Stop(
        Verdict::Kind::Open, path.back().fork->location,
        fmt::format("{}, which leaves this {} without it", waits, path.back().fork->op->name));
  }

  // A rank at a fork.
  struct Entrant {
    int64_t rank;
    Actor* actor;
    const Node* fork;
    Numbers state;
    Number choice;
  };
  using Entrants = std::vector<Entrant>;

  // Plays the forks that have the form of the first, together.
  bool play_forks(Scene& scene) {
    Entrants entrants;
    for (auto& [rank, actor] : scene) {
      const std::optional<Number> choice = actor.walker.fork();
      if (!choice) continue;
      const Node& fork = actor.walker.node();
      const Node& first = entrants.empty() ? fork : *entrants[0].fork;
      if (fork.op != first.op || fork.regions.size() != first.regions.size()) continue;
      entrants.push_back({rank, &actor, &fork, actor.walker.operands(),
                          fork.attrs.contains("lockstep") ? in_lockstep(fork, rank) : *choice});
    }
    if (entrants.empty()) return false;
    entrants[0].fork->op == &kCase ? play_branches(entrants) : play_loops(entrants);
    return true;
  }

  // The choice that all ranks make on their n-th visit.
  Number in_lockstep(const Node& fork, int64_t rank) {
    const size_t visit = visits_[{&fork, rank}]++;
    Numbers& choices = common_choices_[&fork];
    if (visit == choices.size()) choices.push_back(numbers_.fresh());
    return choices[visit];
  }

  // Gives the results of each entrant.
  std::vector<Numbers> play_region(const Entrants& entrants, size_t region) {
    Scene scene;
    for (const Entrant& entrant : entrants) {
      Actor actor{{numbers_, entrant.rank, unrolls_, *entrant.fork->regions[region], entrant.state},
                  entrant.actor->path};
      actor.path.push_back({entrant.fork, entrant.choice});
      scene.emplace(entrant.rank, std::move(actor));
    }
    play(scene);
    std::vector<Numbers> results;
    for (const auto& [rank, actor] : scene) results.push_back(actor.walker.results());
    return results;
  }

  void play_branches(const Entrants& entrants) {
    const Node& first = *entrants[0].fork;
    const Queues before = queues_;
    std::vector<std::vector<Numbers>> outcomes{play_region(entrants, 0)};
    for (size_t region = 1; region < first.regions.size(); ++region) {
      const Queues after = std::exchange(queues_, before);
      outcomes.push_back(play_region(entrants, region));
      check_same(queues_, after, first);
    }
    for (size_t e = 0; e < entrants.size(); ++e) {
      Numbers results;
      for (size_t i = 0; i < entrants[e].fork->results.size(); ++i) {
        Numbers options{entrants[e].choice};
        for (const std::vector<Numbers>& outcome : outcomes) options.push_back(outcome[e][i]);
        const bool is_one = std::equal(options.begin() + 2, options.end(), options.begin() + 1);
        results.push_back(is_one ? options[1] : numbers_.of("one of", options));
      }
      entrants[e].actor->walker.pass(results);
    }
  }

  // Gives the carried values and the choices new numbers, equal where they were equal both in
  // `entrants` and in `next`. Returns how many there are.
  size_t generalize(Entrants& entrants, const Entrants& next) {
    std::map<std::pair<Number, Number>, Number> classes;
    const auto renumber = [&](Number& number, Number later) {
      number = classes.try_emplace({number, later}, numbers_.fresh()).first->second;
    };
    for (size_t e = 0; e < entrants.size(); ++e) {
      renumber(entrants[e].choice, next[e].choice);
      for (size_t i = 0; i < entrants[e].fork->results.size(); ++i) {
        renumber(entrants[e].state[i], next[e].state[i]);
      }
    }
    return classes.size();
  }

  Entrants after_trip(Entrants entrants) {
    const Node& first = *entrants[0].fork;
    const Queues before = queues_;
    const std::vector<Numbers> carried = play_region(entrants, first.regions.size() - 1);
    for (size_t e = 0; e < entrants.size(); ++e) {
      std::ranges::copy(carried[e], entrants[e].state.begin());
    }
    if (first.op == &kWhile) {
      const std::vector<Numbers> goes_on = play_region(entrants, 0);
      for (size_t e = 0; e < entrants.size(); ++e) {
        if (may_diverge(*entrants[e].fork)) entrants[e].choice = goes_on[e][0];
      }
    }
    check_same(queues_, before, first);
    return entrants;
  }

  void play_loops(Entrants entrants) {
    size_t classes = generalize(entrants, Entrants(entrants));
    for (size_t before = 0; before != classes;) {
      before = std::exchange(classes, generalize(entrants, after_trip(entrants)));
    }
    for (Entrant& entrant : entrants) {
      for (Number& number : entrant.state) number = numbers_.of("last", {number, entrant.choice});
      entrant.actor->walker.pass(entrant.state);
    }
  }

  const Function& function_;
  int64_t devices_;
  bool unrolls_;
  int64_t work_left_;
  ValueNumbers numbers_;
  Parts parts_;
  Queues queues_;
  std::set<int64_t> buffered_;
  std::map<std::pair<const Node*, int64_t>, size_t> visits_;  // to lockstep forks, by rank
  std::map<const Node*, Numbers> common_choices_;
};

}  // namespace

Verdict rehearse(const Function& function, int64_t devices, bool unrolls) {
  try {
    return Rehearsal(function, devices, unrolls).run();
  } catch (const Stop& stop) {
    return stop.verdict;
  }
}

}  // namespace meshloom::distributed
