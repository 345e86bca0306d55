// A permute can give a dimension any axes of the same size, so a route that has one need only get
// the numbers of shards right. With x = 2, y = 4 and z = 2, from [x, y] to [(y, z), _]:
//
//   slice z where shards are lacking     [(x, z), y]
//   permute the goal's axes into line    [y, (x, z)]
//   all-to-all what is still lacking     [(y, z), x]
//   all-gather what is left over         [(y, z), _]
//
// Where the sizes have different prime factors, the middle two steps may have to be repeated.
#include "passes/distributed/permuting_route.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace meshloom::distributed {
namespace {

using Kind = Step::Kind;

class Router {
 public:
  Router(const LayoutSpace& space, Arrangement layout)
      : space_(space), goal_(space.goal()), now_(std::move(layout)) {}

  Route run() {
    take(Kind::AllReduce, {now_.dims, {}});
    take(Kind::Slice, sliced());
    for (bool lacking = true; lacking;) {
      take(Kind::Permute, lined_up());
      lacking = take(Kind::AllToAll, handed_over());
    }
    take(Kind::AllGather, goal_);
    return std::move(route_);
  }

 private:
  size_t rank() const { return goal_.dims.size(); }

  bool take(Kind kind, Arrangement result) {
    if (result == now_) return false;
    now_ = result;
    route_.push_back({kind, std::move(result)});
    return true;
  }

  // Removes from `pool` pieces whose sizes multiply to a divisor of `room`, and divides `room` by
  // that. Those in `preferred` go first.
  Pieces draw(Pieces& pool, int64_t& room, const Pieces& preferred) const {
    Pieces drawn;
    for (const char piece : preferred + pool) {
      if (!has(pool, piece) || room % space_.size(piece) != 0) continue;
      room /= space_.size(piece);
      drawn += piece;
      std::erase(pool, piece);
    }
    return drawn;
  }

  Arrangement sliced() const {
    Arrangement layout = now_;
    Pieces idle = without(space_.start_cut(), now_.used());
    for (size_t d = 0; d < rank(); ++d) {
      const int64_t wanted = space_.size(goal_.dims[d]);
      int64_t lack = wanted / std::gcd(wanted, space_.size(now_.dims[d]));
      layout.dims[d] += draw(idle, lack, goal_.dims[d]);
    }
    return layout;
  }

  // Each dimension has what it can hold of its own pieces, then some that the goal does not use,
  // and last those for which another dimension has no room yet.
  Arrangement lined_up() const {
    Arrangement layout = goal_;
    Extents room(rank());
    Pieces homeless;
    for (size_t d = 0; d < rank(); ++d) {
      room[d] = space_.size(now_.dims[d]);
      Pieces own = goal_.dims[d];
      layout.dims[d] = draw(own, room[d], {});
      homeless += own;
    }
    Pieces spare = without(space_.goal_cut(), goal_.used());
    for (size_t d = 0; d < rank(); ++d) {
      const Pieces guests = draw(homeless, room[d], {});
      layout.dims[d] += draw(spare, room[d], now_.dims[d]) + guests;
    }
    return layout;
  }

  // Sends the guests home, as far as no dimension both gives and takes.
  Arrangement handed_over() const {
    Arrangement layout = now_;
    Pieces sent;
    std::vector<bool> gives(rank());
    std::vector<bool> takes(rank());
    for (size_t d = 0; d < rank(); ++d) {
      for (Pieces& held = layout.dims[d]; !takes[d] && !held.empty(); held.pop_back()) {
        const auto wants = [&](const Pieces& wanted) { return has(wanted, held.back()); };
        const size_t home = std::ranges::find_if(goal_.dims, wants) - goal_.dims.begin();
        if (home == rank() || home == d || gives[home]) break;
        gives[d] = takes[home] = true;
        sent += held.back();
      }
    }
    for (size_t d = 0; d < rank(); ++d) layout.dims[d] += among(goal_.dims[d], sent);
    return layout;
  }

  const LayoutSpace& space_;
  const Arrangement& goal_;
  Arrangement now_;
  Route route_;
};

}  // namespace

Route permuting_route(const LayoutSpace& space, const Arrangement& layout) {
  return Router(space, layout).run();
}

}  // namespace meshloom::distributed
