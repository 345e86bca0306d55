// The reference meaning of a module, at any stage of lowering.
#pragma once

#include <vector>

#include "relax_like/ir.h"
#include "runtime/signature.h"

namespace meshloom {

// The entry function as its callers see it.
runtime::Signature signature_of(const Module& module);

// Runs the entry function on global tensors. A DTensor is held as one shard or partial value for
// each device, with NaN or all bits set in its padding.
std::vector<Tensor> interpret(const Module& module, const std::vector<Tensor>& arguments);

}  // namespace meshloom
