// The devices that take part in a collective of manual code, and the nodes by which they do.
#pragma once

#include <string>

#include "relax_like/builder.h"
#include "relax_like/rank_groups.h"
#include "relax_like/stablehlo/shardy.h"

namespace meshloom::stablehlo {

// Partly manual code leaves all dimensions but the first free to be split over the other axes, so
// there values travel as stacks: [members, ...].
class Team {
 public:
  // With no rows, all devices along the axes are a group. Throws an Error if one is not manual.
  Team(Builder& builder, const Manual& manual, Positions groups, std::string reason);

  // Of the first group.
  int64_t size() const { return rows_.empty() ? size_of(axes_) : std::ssize(rows_[0]); }
  // An i32: where the device stands in its group, or -1 if it is in none.
  Value position() const;

  Value all_reduce(Value value, Reducer reducer) const;
  Value reduce(Value value, Reducer reducer) const;
  Value broadcast(Value value) const;
  Value all_gather(Value value, int64_t dim) const;
  Value reduce_scatter(Value value, int64_t dim, Reducer reducer) const;
  Value all_to_all(Value value, int64_t cut, int64_t joined) const;

  // These give stacks: of each member's value, and of this device's part of it along `dim`.
  Value all_values(Value value) const;
  Value all_parts(Value value, int64_t dim) const;

  // For these, the rows are pairs.
  Value permute(Value value) const;
  Attrs pair_attrs() const;

 private:
  Value stack(Value value, int64_t dim) const;    // cuts `dim` into a part for each member
  Value unstack(Value stack, int64_t dim) const;  // joins the parts along their dimension `dim`
  Value add(const OpDef& op, Value value, Attrs attrs = {}) const;

  Builder& builder_;
  const Manual& manual_;
  Axes axes_;
  std::vector<Extents> rows_;
  std::string reason_;
};

}  // namespace meshloom::stablehlo
