// One step of a redistribution, as each device takes it.
#pragma once

#include <string>

#include "passes/distributed/redistribution_plan.h"
#include "relax_like/builder.h"

namespace meshloom::distributed {

// Builds the shard after `step` from the one before, for a tensor of the global `shape`.
Value lower_step(Builder& builder, Value shard, const Shape& shape, const Step& step,
                 const std::string& reason, const Facts& facts);

// The op of a step, or null if it has none.
const OpDef* op_of(Step::Kind kind);
// The attributes of that op, except those that name dimensions.
Attrs attrs_of(const Step& step, const std::string& reason);

}  // namespace meshloom::distributed
