// Moves the boundaries between the shards of an uneven dimension.
//
// Ten elements fall as 5, 5 in two shards, but as 3, 3, 3, 1 in four. Gathering pairs of the four
// gives shards of 6, which are repacked into shards of 5 by sending one element.
#pragma once

#include <cstdint>
#include <string>

#include "core/facts.h"
#include "relax_like/builder.h"

namespace meshloom::distributed {

// Whether `size` elements in `coarse` shards are made of whole shards of the same in `fine`, so
// that a step between the two needs no repacking.
bool shards_nest(const SymInt& size, int64_t coarse, int64_t fine, const Facts& facts);

// How many elements a device sends when shards of `from` elements become shards of `to`.
int64_t repack_width(int64_t size, int64_t from, int64_t to);

struct Repacking {
  int64_t dim;
  SymInt size;     // of the whole dimension
  Sharding group;  // the axes that split it, from group_over
  SymInt chunk;    // of the new shards
  bool grows;      // whether that is at least the size of the old ones, or else at most
  std::string reason;
};

// Builds the new shard from `shard`, in per-device code.
Value repack(Builder& builder, Value shard, const Repacking& repacking, const Facts& facts);

}  // namespace meshloom::distributed
