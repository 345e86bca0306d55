// Finds the values of manual code that may differ from one device to the next along an axis.
#pragma once

#include <vector>

#include "relax_like/ir.h"

namespace meshloom {

// By result, given the same by parameter. False is a proof that the devices agree.
std::vector<bool> varying_results(const Function& function, const std::vector<bool>& params,
                                  const Mesh& mesh, const Axis& axis);

// Whether the devices may go different ways through a branch or a loop that holds a collective.
bool communicates_apart(const Function& function, const std::vector<bool>& params, const Mesh& mesh,
                        const Axis& axis);

}  // namespace meshloom
