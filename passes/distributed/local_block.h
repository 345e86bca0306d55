// Turns the block of an op into the block that computes one shard of it.
#pragma once

#include <vector>

#include "passes/distributed/split.h"

namespace meshloom::distributed {

// The split reductions of a contraction whose last shards are short. The local block does not guard
// them, so that it stays a contraction; the caller must zero the operands' padding instead.
std::vector<int> padded_sums(const tir::Kernel& kernel, const Split& split, const Facts& facts);

// `kernel` is one block. Along a split Shifted factor it is left reading at its own iterator plus
// the shift, for passes/distributed/shifted_slices.h to finish.
tir::Kernel localize(const tir::Kernel& kernel, const Split& split, const Facts& facts);

}  // namespace meshloom::distributed
