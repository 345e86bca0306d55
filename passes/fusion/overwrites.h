// Nodes that can work in place, and the order that lets them.
#pragma once

#include <vector>

#include "passes/fusion/traits.h"
#include "relax_like/ir.h"

namespace meshloom {

// The operands that `node` overwrites if nothing needs them afterwards.
std::vector<Value> overwritten_by(const Node& node, const Traits& traits);

// The same for any node of `function`, also a fusion.
std::vector<Value> overwritten_in(const Function& function, const Node& node, TraitsTable& traits);

// For each value, the first one of which it is a reshape, or itself.
std::vector<Value> viewed_values(const Function& function);

// Moves each update after the other reads of what it overwrites, which then needs no copy. In
//
//   %new = dynamic_update_slice(%cache, %row, %i, %zero)
//   %old = dynamic_slice(%cache, %i, %zero, shape=[1, 64])
//
// the two change places. `traits` has an entry for each node, and is reordered alike.
void delay_overwrites(Function& function, std::vector<Traits>& traits);

}  // namespace meshloom
