#pragma once

#include "relax_like/builder.h"

namespace meshloom {

// Sees `value` with `shape`, transposes that, and sees the outcome with the shape `result`. The
// transpose is left out if it moves no element.
Value rearrange(Builder& builder, Value value, const Shape& shape, const Extents& order,
                const Shape& result);

}  // namespace meshloom
