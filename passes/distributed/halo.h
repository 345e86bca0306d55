// Extends each shard by the elements that lie beside it, whatever the size of the shards.
#pragma once

#include <cstdint>
#include <string>

#include "core/facts.h"
#include "relax_like/builder.h"

namespace meshloom::distributed {

struct Halo {
  int64_t dim;
  SymInt width;
  bool follows;    // whether it comes after the shard, or else before
  Sharding group;  // the axes that split the dimension, from group_over
  std::string reason;
};

// In per-device code. The result may be shorter than asked where no device has the elements.
Value extend_by(Builder& builder, Value shard, const Halo& halo, const Facts& facts);

}  // namespace meshloom::distributed
