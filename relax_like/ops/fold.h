// Reductions by a region. The op `reduce` runs any, one element after another; `reduce_by` prefers
// the plain reductions, which vectorise, fuse and split along the reduced dimensions too.
#pragma once

#include <optional>
#include <vector>

#include "relax_like/builder.h"

namespace meshloom {

// The reducer, if the result `i` of `body` is one applied to the two arguments of that component.
std::optional<Reducer> plain_reducer(const Function& body, size_t i);

// The results of `reduce`, whose operands these are: the tensors, their initial values, and what
// `body` captures. The first two are converted to the element types that `body` takes.
std::vector<Value> reduce_by(Builder& builder, std::vector<Value> operands, const Extents& dims,
                             const FunctionPtr& body);

// The operands, with the first `count` from `first` on converted to the element types of the first
// parameters of `body`.
std::vector<Value> promoted(Builder& builder, std::vector<Value> operands, size_t first,
                            size_t count, const Function& body);

}  // namespace meshloom
