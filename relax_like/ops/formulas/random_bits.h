// The counter-based generators of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"
// (2011), with the state and the order of the output that XLA gives them.
#pragma once

#include "relax_like/ops/formulas/formula.h"

namespace meshloom::formulas {

struct RandomBits {
  Formula state;  // for the next draw
  Formula bits;
};

// `state` is u64[2], a key and a counter. Philox also takes u64[3], with a counter of 128 bits.
// `dtype` is an unsigned type. Only Philox takes a symbolic shape.
RandomBits threefry_bits(Formula state, DType dtype, const Shape& shape);
RandomBits philox_bits(Formula state, DType dtype, const Shape& shape);

}  // namespace meshloom::formulas
