// Finds attention among primitives:
//
//   %m = reduce_max(%s)            perhaps then the maximum of that and others, on any devices
//   %e = exp(%s - %m)
//   %l = reduce_sum(%e)            optional, as is the division, which may be by any other %l
//   %y = dot(%e / %l, %v)
//
// with any broadcasts, changes of float type, and reshapes of the rows on the way. The weights may
// be transposed for the dot, and so may %s and %m alike after the maximum, as vmap leaves them.
#pragma once

#include <optional>

#include "passes/fusion/fusion_view.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {

struct AttentionMatch {
  const Node* dot;
  const Node* max;
  const Node* turned_max = nullptr;  // its transpose, if it was taken before that of the scores
  const Node* sum = nullptr;
  Einsum spec;    // of the dot, with the weights first
  Value scores;   // may need a reshape to be of the weights' shape
  Value weights;  // the dot's operand, before any transpose
  Value values;
  Value shift;                   // what is subtracted, before it is broadcast
  std::optional<Value> divisor;  // likewise
  bool divides_by_sum = false;
};

// The attribute `perm` of a transpose.
Extents permutation_of(const Function& function, const Node& transpose);

// Nothing unless all that is as large as the scores has no other use.
std::optional<AttentionMatch> match_attention(const FusionView& graph, const Node& dot);

}  // namespace meshloom
