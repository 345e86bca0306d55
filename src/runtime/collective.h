// The names, sizes and costs of collectives.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/program.h"

namespace meshloom::runtime {

std::string_view name_of(Collective::Kind kind);  // StableHLO's: "all_reduce", ...

// The size of the output, in the unit of `input`.
int64_t output_size(const Collective& collective, int64_t input);

// The bytes that each member sends in a ring algorithm. The report and the counters both use it.
double traffic_of(const Collective& collective, int64_t elements);

}  // namespace meshloom::runtime
