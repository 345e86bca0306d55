// What the devices read of a split dimension, where that is not just their own shards.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "passes/distributed/split.h"
#include "tir/sliding.h"

namespace meshloom::distributed {

// Each device gets a *view* of the operand: a run of `width` positions along `dim`, where position
// p is the element phase + step * p. A view may reach outside the operand.
struct Reach {
  size_t operand;
  int64_t dim;
  Axes axes;    // that split the dimension
  SymInt size;  // of the whole dimension
  SymInt width;
  int64_t step = 1;
  int64_t phase = 0;
  // With constant sizes: by device, where the view begins and the positions that are really read.
  Extents starts;
  std::vector<tir::Range> needed;
  // With symbolic ones, the view is the shard with this many elements before it and after it.
  std::optional<std::array<int64_t, 2>> halos;

  int64_t positions_before(int64_t element) const;
  SymInt position_of(const SymInt& element) const;  // from the start of the device's view
};

// One for each dimension of an operand that belongs to a split Shifted factor, in order of `dim`.
std::vector<Reach> reaches_of(const tir::Kernel& kernel, const Split& split);

// A device's entry of `table`, by its position along `axes`.
SymInt entry_of(const Extents& table, const Axes& axes);

}  // namespace meshloom::distributed
