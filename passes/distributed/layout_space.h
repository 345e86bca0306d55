// The layouts between the two ends of a redistribution, in a form that is quick to search.
#pragma once

#include <string>
#include <vector>

#include "passes/distributed/redistribution_plan.h"

namespace meshloom::distributed {

// A list of pieces (passes/distributed/axes.h), each by its number in a LayoutSpace. Short strings
// allocate nothing.
using Pieces = std::string;

inline bool has(const Pieces& pieces, char piece) { return pieces.find(piece) != Pieces::npos; }
Pieces without(Pieces pieces, const Pieces& others);
Pieces among(Pieces pieces, const Pieces& others);  // those that are in both

struct Arrangement {
  std::vector<Pieces> dims;
  Pieces pending;  // those that have yet to be reduced

  Pieces used() const;
  auto operator<=>(const Arrangement&) const = default;
};

struct Move {
  Step::Kind kind;
  Arrangement result;
};

using Route = std::vector<Move>;

// A piece that is manual, or partial at both ends, is no part of the space: nothing happens along
// it.
class LayoutSpace {
 public:
  LayoutSpace(const Shape& shape, const Sharding& from, const Sharding& to, const Facts& facts,
              const Axes& manual);

  const Arrangement& start() const { return start_; }
  const Arrangement& goal() const { return goal_; }
  // The whole mesh, cut to suit each end. The two differ only if, say, an axis of size 6 is 2 x 3
  // at one end and 3 x 2 at the other.
  const Pieces& start_cut() const { return start_cut_; }
  const Pieces& goal_cut() const { return goal_cut_; }

  int64_t size(char piece) const { return pieces_[piece].size; }
  int64_t size(const Pieces& pieces) const;
  // Whether a search should keep `piece` with the one before it, since neither end parts them.
  bool is_tied(char piece) const { return has(tied_, piece); }

  // Whether no step is left but to make the value partial, as the goal may ask.
  bool has_arrived(const Arrangement& layout) const;
  bool fits(const Arrangement& layout) const;  // in the memory of the larger end

  // The elements sent, and a trifle for each collective. No route costs less than the bound.
  double cost(const Arrangement& before, const Move& move) const;
  double lower_bound(const Arrangement& layout) const;
  double negligible_cost() const { return trifle_ / 2; }

  std::vector<Step> steps_of(const Route& route) const;

 private:
  Pieces numbered(const Axes& axes);
  Axes axes_of(const Pieces& pieces) const;
  Sharding sharding_of(const Arrangement& layout) const;
  Pieces find_ties() const;
  double shard_elements(const Arrangement& layout) const;
  int64_t shards(const Arrangement& layout) const;
  Axes permuted_axes(const Arrangement& before, const Arrangement& after) const;

  const Sharding& from_;
  const Sharding& to_;
  Extents sizes_;
  Extents finest_;  // the most shards that each dimension may have
  Axes pieces_;
  Arrangement start_;
  Arrangement goal_;
  Pieces start_cut_;
  Pieces goal_cut_;
  Pieces unreduced_;  // partial at the goal alone
  Pieces tied_;
  double largest_ = 0;  // the elements of a shard at the larger end
  double trifle_ = 0;
};

}  // namespace meshloom::distributed
