// Finds each rank's part in a collective.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/comm/communicator.h"

namespace meshloom::runtime {

// The seats point into `teams`, so a Seating is moved and never copied.
struct Seating {
  Seating(const Collective& collective, int64_t devices);
  Seating(Seating&&) = default;

  std::vector<Extents> teams;
  std::vector<Seat> seats;  // by rank
};

}  // namespace meshloom::runtime
