// What the devices read of a split dimension, where that is not just their own shards.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/distributed/split.h"
#include "tir/sliding.h"

namespace meshloom::distributed {

// Each device gets a *view* of the operand: a run of `width` positions along `dim`, where position
// p is the element phase + step * p. A view may reach outside the operand.
struct Reach {
  size_t operand;
  int64_t dim;
  Axes axes;     // that split the dimension
  int64_t size;  // of the whole dimension
  int64_t step = 1;
  int64_t phase = 0;
  int64_t width = 0;
  Extents starts;                  // of each device's view
  std::vector<tir::Range> needed;  // the positions in each that are really read

  int64_t positions_before(int64_t element) const;
  SymInt position_of(const SymInt& element) const;  // from the start of the device's view
};

// One for each dimension of an operand that belongs to a split Shifted factor, in order of `dim`.
std::vector<Reach> reaches_of(const tir::Kernel& kernel, const Split& split);

// A device's entry of `table`, by its position along `axes`.
SymInt entry_of(const Extents& table, const Axes& axes);

}  // namespace meshloom::distributed
