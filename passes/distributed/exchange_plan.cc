#include "passes/distributed/exchange_plan.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

namespace meshloom::distributed {
namespace {

// Needs that overlap travel together.
struct Transfer {
  std::array<int64_t, 2> ends;  // source and target
  Range from;
  std::vector<Need> needs;
  size_t round = 0;
};

std::vector<Transfer> transfers_for(std::vector<Need> needs) {
  std::ranges::stable_sort(needs, {}, [](const Need& need) {
    return std::tuple(need.source, need.target, need.from.begin);
  });
  std::vector<Transfer> transfers;
  for (const Need& need : needs) {
    if (need.source == need.target) continue;
    const std::array ends{need.source, need.target};
    if (transfers.empty() || transfers.back().ends != ends ||
        transfers.back().from.end <= need.from.begin) {
      transfers.push_back({ends, need.from});
    }
    transfers.back().from.end = std::max(transfers.back().from.end, need.from.end);
    transfers.back().needs.push_back(need);
  }
  // A round is as wide as its longest message, so those of a length should share rounds.
  std::ranges::stable_sort(transfers, std::greater(),
                           [](const Transfer& transfer) { return transfer.from.size(); });
  return transfers;
}

// Colours the edges of the bipartite graph of senders and receivers, as in the proof of König's
// theorem. A transfer takes the first round that is free at both its ends. If there is none, one
// that is free at the source trades places with one free at the target, along the path that
// alternates between them.
void assign_rounds(std::vector<Transfer>& transfers) {
  std::array<std::map<std::pair<int64_t, size_t>, Transfer*>, 2> busy;  // by device and round
  const auto first_free = [&](int side, const Transfer& transfer) {
    size_t round = 0;
    while (busy[side].contains({transfer.ends[side], round})) ++round;
    return round;
  };
  const auto enter = [&](Transfer& transfer, size_t round) {
    transfer.round = round;
    for (const int side : {0, 1}) busy[side][{transfer.ends[side], round}] = &transfer;
  };
  size_t count = 0;
  for (Transfer& transfer : transfers) {
    const std::array rounds{first_free(1, transfer), first_free(0, transfer)};
    size_t shared = std::ranges::max(rounds);
    count = std::max(count, shared + 1);
    while (busy[0].contains({transfer.ends[0], shared}) ||
           busy[1].contains({transfer.ends[1], shared})) {
      ++shared;
    }
    if (shared < count) {
      enter(transfer, shared);
      continue;
    }
    std::vector<Transfer*> path;
    int64_t device = transfer.ends[1];
    for (int side = 1; busy[side].contains({device, rounds[side]}); side = 1 - side) {
      path.push_back(busy[side].at({device, rounds[side]}));
      device = path.back()->ends[1 - side];
    }
    for (const Transfer* step : path) {
      for (const int side : {0, 1}) busy[side].erase({step->ends[side], step->round});
    }
    for (Transfer* step : path) enter(*step, rounds[0] + rounds[1] - step->round);
    enter(transfer, rounds[1]);
  }
}

}  // namespace

ExchangePlan plan_exchange(int64_t length, int64_t devices, size_t views,
                           const std::vector<Need>& needs) {
  std::vector<Transfer> transfers = transfers_for(needs);
  assign_rounds(transfers);

  ExchangePlan plan;
  for (const Transfer& transfer : transfers) {
    plan.rounds.resize(std::max(plan.rounds.size(), transfer.round + 1));
    int64_t& width = plan.rounds[transfer.round].width;
    width = std::max(width, transfer.from.size());
  }
  plan.origins.assign(views, {plan.rounds.size() + 1, std::vector<Origin>(devices)});
  const auto meet = [&](const Need& need, size_t buffer, int64_t start) {
    plan.origins[need.view][buffer][need.target] = {{need.to, need.to + need.from.size()},
                                                    need.from.begin - start - need.to};
  };
  for (const Need& need : needs) {
    if (need.source == need.target) meet(need, 0, 0);
  }
  for (const Transfer& transfer : transfers) {
    Round& round = plan.rounds[transfer.round];
    const int64_t start = std::min(transfer.from.begin, length - round.width);
    round.messages.push_back({transfer.ends[0], transfer.ends[1], start});
    for (const Need& need : transfer.needs) meet(need, transfer.round + 1, start);
  }
  return plan;
}

}  // namespace meshloom::distributed
