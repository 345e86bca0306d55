// What shards and collectives mean, in plain loops. The interpreter runs on these.
#pragma once

#include <vector>

#include "relax_like/ir.h"
#include "runtime/collective.h"

namespace meshloom {

using Shards = std::vector<Tensor>;  // by rank

// Padding is poisoned. Of a pending reduction, one device gets the value and the rest the identity.
Shards split_into_shards(const Tensor& global, const Sharding& sharding);
// Throws an Error if devices that should hold the same elements do not.
Tensor join_shards(const Shards& shards, const Sharding& sharding, const Extents& shape);

// What the members of one group get for what they bring, both in its order. Where the kind does so,
// tensors are cut along the dimension `cut` and joined along `joined`. Not for kinds in pairs.
Shards exchange(const runtime::Collective& collective, const Shards& group, int64_t cut,
                int64_t joined);

}  // namespace meshloom
