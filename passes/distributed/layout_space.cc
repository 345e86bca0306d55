#include "passes/distributed/layout_space.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/distributed/axes.h"
#include "passes/distributed/step_cost.h"

namespace meshloom::distributed {
namespace {

using Kind = Step::Kind;

constexpr size_t kMaxLoosePieces = 4;

Axes axes_in(const Sharding& layout) {
  Axes axes = layout.partial;
  for (const Sharding::Dim& dim : layout.dims) axes = joined(std::move(axes), dim.axes);
  return axes;
}

// The whole mesh in pieces, in order: those of `layout`, those of `other` that can stand beside
// them, and what lies between. The `manual` ones are left out.
Axes cut_to_suit(const Sharding& layout, const Sharding& other, const Axes& manual) {
  Axes known = joined(axes_in(layout), manual);
  for (const Axis& piece : axes_in(other)) {
    if (!conflicts(known, piece)) known.push_back(piece);
  }
  std::ranges::sort(known, {}, &Axis::before);
  Axes cut;
  for (const Mesh::Dim& dim : layout.mesh->dims) {
    int64_t reached = 1;
    const auto fill_to = [&](int64_t end) {
      if (end == reached) return;
      cut = joined(std::move(cut),
                   in_pieces(Axes{layout.mesh->sub_axis(dim.name, reached, end / reached)}));
    };
    for (const Axis& piece : known) {
      if (piece.name != dim.name) continue;
      fill_to(piece.before);
      if (!contains(manual, piece)) cut.push_back(piece);
      reached = piece.before * piece.size;
    }
    fill_to(dim.size);
  }
  return cut;
}

// The largest number of devices of the mesh that is known to divide `size`.
int64_t known_divisor(const SymInt& size, const Axes& pieces, const Facts& facts) {
  int64_t divisor = 1;
  for (const Axis& piece : pieces) {
    if (facts.proves_multiple(size, divisor * piece.size)) divisor *= piece.size;
  }
  return divisor;
}

// The pieces of each dimension of `layout` that are past those it has in `other`.
Pieces beyond(const Arrangement& layout, const Arrangement& other) {
  Pieces pieces;
  for (size_t d = 0; d < layout.dims.size(); ++d) {
    if (layout.dims[d].size() > other.dims[d].size())
      pieces.append(layout.dims[d], other.dims[d].size());
  }
  return pieces;
}

// The group of any move but a permute.
Pieces group_of(const Arrangement& before, const Move& move) {
  if (move.kind == Kind::AllReduce) return before.pending;
  return move.kind == Kind::AllGather ? beyond(before, move.result) : beyond(move.result, before);
}

}  // namespace

Pieces without(Pieces pieces, const Pieces& others) {
  std::erase_if(pieces, [&](char piece) { return has(others, piece); });
  return pieces;
}

Pieces among(Pieces pieces, const Pieces& others) {
  std::erase_if(pieces, [&](char piece) { return !has(others, piece); });
  return pieces;
}

Pieces Arrangement::used() const { return std::accumulate(dims.begin(), dims.end(), pending); }

LayoutSpace::LayoutSpace(const Shape& shape, const Sharding& from, const Sharding& to,
                         const Facts& facts, const Axes& manual)
    : from_(from), to_(to) {
  const Axes cut = cut_to_suit(from, to, manual);
  start_cut_ = numbered(cut);
  goal_cut_ = numbered(cut_to_suit(to, from, manual));
  start_.pending = numbered(from.partial);
  unreduced_ = numbered(to.partial);
  if (from.reducer == to.reducer) {
    const Pieces kept = among(unreduced_, start_.pending);
    for (Pieces* list : {&start_cut_, &goal_cut_, &start_.pending, &unreduced_}) {
      *list = without(*list, kept);
    }
  }
  const int64_t devices = from.mesh->devices();
  for (size_t d = 0; d < shape.size(); ++d) {
    start_.dims.push_back(numbered(from.dims[d].axes));
    goal_.dims.push_back(numbered(to.dims[d].axes));
    if (shape[d].is_constant()) {
      sizes_.push_back(std::max<int64_t>(shape[d].constant(), 1));
      finest_.push_back(devices);
    } else {
      // A symbol counts as a large size with no other divisors than those that are known. It may
      // well be small, so it gets no more padding than the ends give it.
      const int64_t divisor = known_divisor(shape[d], cut, facts);
      sizes_.push_back(divisor * (64 * devices + 1));
      finest_.push_back(std::lcm(divisor, std::lcm(size(start_.dims[d]), size(goal_.dims[d]))));
    }
  }
  if (start_cut_.size() > kMaxLoosePieces) tied_ = find_ties();
  largest_ = std::max(shard_elements(start_), shard_elements(goal_));
  trifle_ = largest_ * 1e-10;
}

Pieces LayoutSpace::numbered(const Axes& axes) {
  Pieces numbers;
  for (const Axis& axis : axes) {
    if (!contains(pieces_, axis)) pieces_.push_back(axis);
    numbers += static_cast<char>(std::ranges::find(pieces_, axis) - pieces_.begin());
  }
  return numbers;
}

Pieces LayoutSpace::find_ties() const {
  std::vector<Pieces> lists{start_.pending, unreduced_, start_cut_, goal_cut_};
  lists.insert(lists.end(), start_.dims.begin(), start_.dims.end());
  lists.insert(lists.end(), goal_.dims.begin(), goal_.dims.end());
  Pieces tied;
  for (size_t i = 1; i < start_cut_.size(); ++i) {
    const Pieces pair = start_cut_.substr(i - 1, 2);
    const auto keeps_pair = [&](const Pieces& list) {
      return list.find(pair) != Pieces::npos || list.find_first_of(pair) == Pieces::npos;
    };
    if (pieces_[pair[0]].name == pieces_[pair[1]].name && std::ranges::all_of(lists, keeps_pair)) {
      tied += pair[1];
    }
  }
  return tied;
}

int64_t LayoutSpace::size(const Pieces& pieces) const {
  int64_t product = 1;
  for (const char piece : pieces) product *= size(piece);
  return product;
}

int64_t LayoutSpace::shards(const Arrangement& layout) const {
  int64_t product = 1;
  for (const Pieces& dim : layout.dims) product *= size(dim);
  return product;
}

double LayoutSpace::shard_elements(const Arrangement& layout) const {
  double elements = 1;
  for (size_t d = 0; d < sizes_.size(); ++d) {
    const int64_t chunk = (sizes_[d] - 1) / size(layout.dims[d]) + 1;
    elements *= static_cast<double>(chunk);
  }
  return elements;
}

bool LayoutSpace::has_arrived(const Arrangement& layout) const {
  const auto starts_with = [](const Pieces& a, const Pieces& b) { return a.starts_with(b); };
  return layout.pending.empty() && std::ranges::equal(layout.dims, goal_.dims, starts_with) &&
         without(beyond(layout, goal_), unreduced_).empty();
}

bool LayoutSpace::fits(const Arrangement& layout) const {
  for (size_t d = 0; d < sizes_.size(); ++d) {
    if (finest_[d] % size(layout.dims[d]) != 0) return false;
  }
  const double elements = shard_elements(layout);
  return elements <= largest_ ||
         (elements < 2 * largest_ && shards(layout) >= std::min(shards(start_), shards(goal_)));
}

double LayoutSpace::cost(const Arrangement& before, const Move& move) const {
  std::vector<Resplit> dims(sizes_.size());
  for (size_t d = 0; d < dims.size(); ++d) {
    dims[d] = {sizes_[d], size(before.dims[d]), size(move.result.dims[d])};
  }
  if (move.kind == Kind::Permute && permuted_axes(before, move.result).empty()) return 0;
  const Traffic traffic = traffic_of(move.kind, size(group_of(before, move)), dims);
  return traffic.elements + traffic.collectives * trifle_;
}

// Reducing costs least when the tensor is spread over all devices. After that, a device must
// receive whatever it lacks of its last shard, and some device lacks all of it unless one of the
// two layouts of each dimension refines the other.
double LayoutSpace::lower_bound(const Arrangement& layout) const {
  double whole = 1;
  double share_held = 1;
  for (size_t d = 0; d < sizes_.size(); ++d) {
    const Pieces& held = layout.dims[d];
    const Pieces& wanted = goal_.dims[d];
    whole *= static_cast<double>(sizes_[d]);
    share_held /= static_cast<double>(std::max(size(held), size(wanted)));
    if (!held.starts_with(wanted) && !wanted.starts_with(held)) share_held = 0;
  }
  const double least_share = 1 / static_cast<double>(size(start_cut_));
  if (!layout.pending.empty()) share_held = std::min(share_held, least_share);
  double share = least_share * static_cast<double>(size(layout.pending) - 1);
  if (unreduced_.empty()) share += 1 / static_cast<double>(shards(goal_)) - share_held;
  return whole * share + (whole * share > trifle_ ? trifle_ : 0);
}

Axes LayoutSpace::axes_of(const Pieces& pieces) const {
  Axes axes;
  for (const char piece : pieces) axes.push_back(pieces_[piece]);
  return axes;
}

Sharding LayoutSpace::sharding_of(const Arrangement& layout) const {
  Sharding sharding = from_;
  for (size_t d = 0; d < sizes_.size(); ++d) sharding.dims[d].axes = axes_of(layout.dims[d]);
  const Axes reduced = axes_of(without(start_.pending, layout.pending));
  std::erase_if(sharding.partial, [&](const Axis& axis) { return contains(reduced, axis); });
  if (sharding.partial.empty()) sharding.reducer = Reducer::Sum;
  return sharding;
}

// A piece that keeps its place, and its weight in the number of a shard, takes no part.
Axes LayoutSpace::permuted_axes(const Arrangement& before, const Arrangement& after) const {
  Axes moved;
  for (size_t d = 0; d < sizes_.size(); ++d) {
    const Pieces& a = before.dims[d];
    const Pieces& b = after.dims[d];
    if (a == b || merged(axes_of(a)) == merged(axes_of(b))) continue;
    for (const char piece : a + b) {
      const bool stays = has(a, piece) && has(b, piece) &&
                         size(a.substr(a.find(piece))) == size(b.substr(b.find(piece)));
      if (!stays) moved.push_back(pieces_[piece]);
    }
  }
  Axes group;
  for (const char piece : start_cut_) {
    if (conflicts(moved, pieces_[piece])) group.push_back(pieces_[piece]);
  }
  return group;
}

std::vector<Step> LayoutSpace::steps_of(const Route& route) const {
  std::vector<Step> steps;
  Arrangement now = start_;
  const auto take = [&](const Move& move) {
    const Axes over =
        move.kind == Kind::Permute ? permuted_axes(now, move.result) : axes_of(group_of(now, move));
    if (!over.empty())
      steps.push_back({move.kind, over, sharding_of(now), sharding_of(move.result)});
    now = move.result;
  };
  for (const Move& move : route) {
    for (size_t d = 0; move.kind == Kind::Slice && d < sizes_.size(); ++d) {
      Move one{Kind::Slice, now};
      one.result.dims[d] = move.result.dims[d];
      take(one);
    }
    if (move.kind != Kind::Slice) take(move);
  }
  if (!unreduced_.empty()) {
    steps.push_back({Kind::Unreduce, axes_of(unreduced_), sharding_of(now), to_});
  }
  return steps;
}

}  // namespace meshloom::distributed
