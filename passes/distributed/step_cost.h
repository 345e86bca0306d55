// What a step of a redistribution sends, by the byte model of the report.
#pragma once

#include <cstdint>
#include <span>

#include "passes/distributed/redistribution_plan.h"

namespace meshloom::distributed {

// A dimension of a tensor, and its number of shards on each side of a step.
struct Resplit {
  int64_t size;
  int64_t before;
  int64_t after;
};

struct Traffic {
  double elements = 0;  // that each device sends
  int collectives = 0;
};

// `members` is the size of the group. Repacking is included.
Traffic traffic_of(Step::Kind kind, int64_t members, std::span<const Resplit> dims);

}  // namespace meshloom::distributed
