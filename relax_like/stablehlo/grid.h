// Which devices run an op, as StableHLO's grid of replicas by partitions.
#pragma once

#include <optional>

#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {

// The grid of a module that is partitioned already, so that each device runs all of it.
std::optional<Manual> partitioned_grid(Context& context);

// The devices that run `c`. The mesh is null in a global program for several devices.
const Manual& manual_of(const Conversion& c);

// The converter of an op that has a meaning only on some device. Its errors get the op's name.
Converter on_devices(const char* op, int operands, Results (*convert)(const Conversion&),
                     int results = kVariadic);

}  // namespace meshloom::stablehlo
