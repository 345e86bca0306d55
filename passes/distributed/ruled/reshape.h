// The layouts between which a reshape can run. Factors cannot say them all, since here one
// dimension may take the axes of several.
#pragma once

#include <array>
#include <vector>

#include "passes/distributed/split.h"
#include "relax_like/builder.h"

namespace meshloom::distributed {

// Of the operand and of the result, in pieces (passes/distributed/axes.h).
using ReshapeLayouts = std::array<Sharding, 2>;

// Those in which the operand (`side` is 0) or the result (1) lies near to `layout`.
std::vector<ReshapeLayouts> reshape_layouts(const OpCall& call, size_t side, const Sharding& layout,
                                            const Facts& facts);

double bytes_to_reshape(const OpCall& call, const ReshapeLayouts& layouts, const Facts& facts,
                        const Bindings& sizes);

// Builds the shard of the result. Throws an Error if the layouts do not fit together.
Value reshape_across_shards(Builder& builder, const OpCall& call, const ReshapeLayouts& layouts,
                            Value shard, const Facts& facts);

}  // namespace meshloom::distributed
