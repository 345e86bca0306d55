#pragma once

#include "passes/fusion/composer.h"
#include "passes/kernel/loops.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {

// A softmax_dot, with the fusions that give its operands.
struct Stream {
  Einsum spec;
  Composer& scores;
  Composer& values;
  tir::Buffer peak;
  tir::Buffer total;
  tir::Buffer mix;
};

// Loops that hold the scores of a few keys at a time. Nothing if the sums of a row are too many to
// keep, or are of no constant number.
std::optional<tir::Body> schedule_stream(const Stream& stream, Loops& loops);

}  // namespace meshloom
