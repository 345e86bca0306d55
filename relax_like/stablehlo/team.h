// The devices that take part in a collective of manual code, and the nodes by which they do.
#pragma once

#include <string>

#include "relax_like/builder.h"
#include "relax_like/stablehlo/shardy.h"

namespace meshloom::stablehlo {

// The ccl.* ops cut and join on dimension 0 only, so values travel as stacks: [members, ...].
class Team {
 public:
  // Throws an Error if one of `axes` is not manual.
  Team(Builder& builder, const Manual& manual, Axes axes, std::string reason);

  int64_t size() const { return size_of(axes_); }

  Value stack(Value value, int64_t dim) const;    // cuts `dim` into a part for each member
  Value unstack(Value stack, int64_t dim) const;  // joins the parts along their dimension `dim`

  Value all_reduce(Value value, Reducer reducer) const;
  Value all_gather(Value value) const;  // gives a stack
  Value reduce_scatter(Value stack, Reducer reducer) const;
  Value all_to_all(Value stack) const;
  Value permute(Value value, const Extents& sources, const Extents& targets) const;
  Value broadcast(Value value, int64_t root) const;

 private:
  Value send(const OpDef& op, Value value, Attrs attrs) const;

  Builder& builder_;
  const Manual& manual_;
  Axes axes_;
  std::string reason_;
};

}  // namespace meshloom::stablehlo
