// StableHLO matches collectives by the order in which each device calls them, wherever they stand.
#pragma once

#include <functional>

#include "relax_like/ir.h"

namespace meshloom::stablehlo {

// The per-device code `function`, with all its collectives `ordered` if the devices may reach them
// by different ways. Without `varies`, every parameter may differ along every axis.
FunctionPtr ordered_if_apart(const FunctionPtr& function, const Mesh& mesh,
                             const std::function<bool(size_t param, const Axis&)>& varies = {});

}  // namespace meshloom::stablehlo
