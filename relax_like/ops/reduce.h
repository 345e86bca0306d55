#pragma once

#include "relax_like/op.h"

namespace meshloom {

extern const OpDef kReduce;  // tensors, an initial value for each, captures; dims; one region

// The dimensions of `shape` that are not among `dims`.
Extents other_dims(const Shape& shape, const Extents& dims);

// The attribute `dim` of the first operand, or else its last dimension.
int64_t dimension_or_last(const OpCall& call);

// The rule of an op on slices along `dims`, which stay whole. It splits the other dimensions of
// its first `count` operands and of its results, which either keep `dims` or drop them.
tir::FactorRule rule_across(const OpCall& call, size_t count, const Extents& dims);

}  // namespace meshloom
