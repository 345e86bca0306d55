#pragma once

#include "passes/fusion/rows.h"

namespace meshloom {

// Merges the fusions of `function` that can run row by row, those that save most time first. They
// become nested fusions of one that returns each result that is needed elsewhere.
FunctionPtr merge_fusions(const Function& function, RowModel& model, TraitsTable& traits);

}  // namespace meshloom
