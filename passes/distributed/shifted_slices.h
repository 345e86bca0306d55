// Per-device code for slices of a split dimension, such as Q, K and V of one product.
#pragma once

#include <vector>

#include "passes/distributed/split.h"
#include "relax_like/builder.h"

namespace meshloom::distributed {

struct ShiftedSlice {
  tir::Kernel local;  // from localize
  tir::Factor factor;
};

// Builds the shard of each slice from `shard`, whose tensor has the type `whole` and is sliced
// along `dim`. Only elements that change device are sent.
std::vector<Value> exchange_slices(Builder& builder, Value shard, const Type& whole, int64_t dim,
                                   const std::vector<ShiftedSlice>& slices);

}  // namespace meshloom::distributed
