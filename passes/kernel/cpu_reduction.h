#pragma once

#include "passes/fusion/composer.h"
#include "passes/kernel/loops.h"

namespace meshloom {

// The loop that computes a fusion whose hero is one reduction, a matrix-vector product among them.
// Vectors run along whichever is contiguous in memory: the reduced or the kept dimension. The loop
// has tasks only if `enabled` is 1. Nothing if the hero has another form.
std::optional<tir::Stmt> schedule_reduction(Composer& fusion, const tir::Buffer& out, Loops& loops,
                                            const SymInt& enabled = 1);

}  // namespace meshloom
