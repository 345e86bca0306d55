// Loops and branches. Each of their regions takes all the operands, and holds ordinary graph code.
//
// The first operands of a loop are carried: its body returns their next values, and the last of
// those are the loop's results. The other operands are the same in every step.
#pragma once

#include <functional>

#include "relax_like/op.h"

namespace meshloom {

// All three have the attribute `slots`, from PlanMemory.
extern const OpDef kWhile;   // two regions: a condition, and the body
extern const OpDef kRepeat;  // count; one region, the body
extern const OpDef kCase;  // a region for each value of the first operand; the last is the default

inline bool is_loop(const OpDef& op) { return &op == &kWhile || &op == &kRepeat; }
inline bool is_control_flow(const OpDef& op) { return is_loop(op) || &op == &kCase; }

// Whether the node is a `while` or a `case` without `lockstep`, by which LowerDistIR says that all
// devices go the same way.
bool may_diverge(const Node& node);

// Whether the regions of `node` hold ordinary graph code: a loop, a branch or a partly manual
// `local`.
bool has_bodies(const Node& node);

// Applies `transform` to each such region, innermost first, and then to
// `function`.
FunctionPtr map_bodies(const Function& function,
                       const std::function<FunctionPtr(const Function&)>& transform);

}  // namespace meshloom
