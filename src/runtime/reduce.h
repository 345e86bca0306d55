// The arithmetic of all-reduce and reduce-scatter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/dtype.h"

namespace meshloom::runtime {

// out[i] = inputs[0][start + i] op inputs[1][start + i] op ..., from the left, for each i below
// `count`. Narrow floats are combined in f32 and rounded once.
void reduce(DType dtype, Reducer reducer, std::span<const std::byte* const> inputs, int64_t start,
            int64_t count, std::byte* out);

}  // namespace meshloom::runtime
