// The steps that take a tensor from one layout to another.
#pragma once

#include <cstdint>
#include <vector>

#include "core/facts.h"
#include "relax_like/ir.h"

namespace meshloom::distributed {

// Except in a permute, each dimension either loses axes from its end, or gains some, or stays.
struct Step {
  enum class Kind : uint8_t {
    Slice,  // of one dimension
    ReduceScatter,
    AllToAll,
    AllReduce,
    AllGather,
    Permute,   // to a layout with as many shards in each dimension
    Unreduce,  // makes a value partial: one device holds each element, and the rest the identity
  };

  Kind kind;
  Axes over;  // the devices along these axes form a group
  Sharding operand;
  Sharding result;

  bool reduces() const { return kind == Kind::AllReduce || kind == Kind::ReduceScatter; }
  Axes lost(size_t dim) const;
  Axes gained(size_t dim) const;
};

// The cheapest steps after each of which a shard is no larger than at the larger end, but for
// padding. The layouts are closed and in pieces (passes/distributed/axes.h), and so are those of
// the steps. In partly manual code, no step goes along the `manual` axes.
std::vector<Step> plan_redistribution(const Shape& shape, const Sharding& from, const Sharding& to,
                                      const Facts& facts, const Axes& manual = {});

// The bytes that each device sends, when the symbols are as in `sizes`.
double bytes_sent(const std::vector<Step>& plan, const Type& type, const Bindings& sizes);
double shard_bytes(const Type& type, const Sharding& layout, const Bindings& sizes);

}  // namespace meshloom::distributed
