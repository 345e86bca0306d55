// Lists of mesh axes, in a form that makes equal layouts equal.
//
// The sharding passes reason about *pieces*: an axis of size 12 is the sub-axes of sizes 2, 2 and
// 3, and an axis of size 1 is nothing. A sub-axis that begins an axis is then simply a prefix of
// it.
#pragma once

#include "relax_like/sharding.h"

namespace meshloom::distributed {

Axes in_pieces(const Axes& axes);
Sharding in_pieces(Sharding layout);  // also puts the partial axes in order

// The shortest spelling, with neighbouring pieces of an axis joined.
Axes merged(const Axes& axes);
Sharding merged(Sharding layout);

Axes first(const Axes& axes, size_t count);
Axes after(const Axes& axes, size_t count);
Axes joined(Axes major, const Axes& minor);
size_t common_length(const Axes& a, const Axes& b);  // of the prefix that they share
bool starts_with(const Axes& axes, const Axes& prefix);
bool contains(const Axes& axes, const Axis& axis);

}  // namespace meshloom::distributed
