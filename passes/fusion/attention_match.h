// Finds attention among primitives:
//
//   %m = reduce_max(%s)            perhaps then the maximum of that and something else
//   %e = exp(%s - %m)
//   %l = reduce_sum(%e)            optional, as is the division
//   %y = dot(%e / %l, %v)
//
// with any broadcasts, changes of float type, and reshapes of the rows on the way.
#pragma once

#include <optional>

#include "passes/fusion/fusion_view.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {

struct AttentionMatch {
  const Node* dot;
  const Node* max;
  const Node* sum = nullptr;
  Einsum spec;    // of the dot, with the weights first
  Value scores;   // may need a reshape to be of the weights' shape
  Value weights;  // the dot's operand
  Value values;
  Value shift;  // what is subtracted, before it is broadcast
  bool is_divided = false;
};

// Nothing unless all that is as large as the scores has no other use.
std::optional<AttentionMatch> match_attention(const FusionView& graph, const Node& dot);

}  // namespace meshloom
