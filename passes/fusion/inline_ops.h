#pragma once

#include "passes/fusion/traits.h"

namespace meshloom {

// Makes a fusion for each value of `body` that is worth storing. Each grows to about `max_ops`.
FunctionPtr inline_ops(const Function& body, TraitsTable& table, int64_t max_ops);

}  // namespace meshloom
