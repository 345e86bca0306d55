// The steps that take a tensor from one layout to another.
#pragma once

#include <cstdint>
#include <vector>

#include "core/facts.h"
#include "relax_like/ir.h"

namespace meshloom::distributed {

struct Step {
  enum class Kind : uint8_t {
    Slice,
    ReduceScatter,
    AllToAll,
    AllReduce,
    AllGather,
    Unreduce,  // makes a value partial: all but one device of the group hold the identity
  };
  static constexpr int64_t kNone = -1;

  Kind kind;
  Axes over;
  int64_t from = kNone;  // the dimension that loses `over` from the end of its axes
  int64_t to = kNone;    // the dimension that gains them
  Sharding operand;      // the layout before the step
};

// Whether `size` elements in `coarse` shards are made of whole shards of the same in `fine`, which
// a step between the two needs. Ten elements fall as 5, 5 in two shards, but as 3, 3, 3, 1 in four.
bool shards_nest(const SymInt& size, int64_t coarse, int64_t fine, const Facts& facts);

// The layouts are closed and in pieces (passes/distributed/axes.h), and so are those of the steps.
std::vector<Step> plan_redistribution(const Shape& shape, const Sharding& from, const Sharding& to,
                                      const Facts& facts);

// The bytes that each device sends, when the symbols are as in `sizes`.
double bytes_sent(const std::vector<Step>& plan, const Type& type, const Bindings& sizes);
double shard_bytes(const Type& type, const Sharding& layout, const Bindings& sizes);

}  // namespace meshloom::distributed
