// Turns the block of an op into the block that computes one shard of it.
#pragma once

#include <vector>

#include "passes/distributed/reach.h"

namespace meshloom::distributed {

// The split reductions of a contraction whose last shards are short. The local block does not guard
// them, so that it stays a contraction; the caller must zero the operands' padding instead.
std::vector<int> padded_sums(const tir::Kernel& kernel, const Split& split, const Facts& facts);

// `kernel` is one block. In place of the shards that have `reaches`, the result reads their views.
tir::Kernel localize(const tir::Kernel& kernel, const Split& split,
                     const std::vector<Reach>& reaches, const Facts& facts);

}  // namespace meshloom::distributed
