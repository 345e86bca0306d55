#include "runtime/comm/seating.h"

#include <algorithm>

namespace meshloom::runtime {
namespace {

using Kind = Collective::Kind;

// The chains and rings that the pairs of a permute form, each in order of rank.
std::vector<Extents> connected(const std::vector<Seat>& seats) {
  std::vector<Extents> teams;
  std::vector<bool> seen(seats.size());
  for (int64_t first = 0; first < std::ssize(seats); ++first) {
    if (seen[first] || (!seats[first].gives && !seats[first].gets)) continue;
    Extents& team = teams.emplace_back(Extents{first});
    seen[first] = true;
    for (size_t i = 0; i < team.size(); ++i) {
      for (const int64_t next : {seats[team[i]].source, seats[team[i]].target}) {
        if (next == kNobody || seen[next]) continue;
        seen[next] = true;
        team.push_back(next);
      }
    }
    std::ranges::sort(team);
  }
  return teams;
}

}  // namespace

Seating::Seating(const Collective& collective, int64_t devices)
    : teams(collective.groups), seats(devices) {
  const Kind kind = collective.kind;
  for (const Extents& team : teams) {
    for (int64_t position = 0; position < std::ssize(team); ++position) {
      if (position == (kind == Kind::Send ? 1 : kind == Kind::Receive ? 0 : -1)) continue;
      Seat& seat = seats.at(team[position]);
      seat.team = &team;
      seat.position = position;
      if (is_in_pairs(kind)) {
        (position == 0 ? seat.target : seat.source) = team[1 - position];
        (position == 0 ? seat.gives : seat.gets) = true;
      } else {
        seat.gives = kind != Kind::Broadcast || position == 0;
        seat.gets = kind != Kind::Reduce || position == 0;
      }
    }
  }
  if (kind != Kind::Permute) return;
  teams = connected(seats);
  for (const Extents& team : teams) {
    for (int64_t position = 0; position < std::ssize(team); ++position) {
      seats[team[position]].team = &team;
      seats[team[position]].position = position;
    }
  }
}

}  // namespace meshloom::runtime
