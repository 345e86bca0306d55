// Finds whether a reduction that is still pending may be taken after a kernel, and not before.
#pragma once

#include <optional>
#include <vector>

#include "tir/kernel.h"

namespace meshloom::tir {

// Whether the kernel of the reduced inputs is the reduction of the kernel on their parts, when the
// inputs that are `pending` come in parts. For a sum, that is linearity: a + b is linear in a and b
// together, and a * b in either alone. A divisor must be constant, so as not to be zero by chance.
bool is_linear(const Kernel& kernel, Reducer reducer, const std::vector<bool>& pending,
               const std::vector<bool>& is_constant);

// The fewest such inputs, with `including` among them if it is given. Empty if there are none.
std::vector<bool> linear_inputs(const Kernel& kernel, Reducer reducer,
                                const std::vector<bool>& is_constant,
                                std::optional<size_t> including);

}  // namespace meshloom::tir
