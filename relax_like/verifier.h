#pragma once

#include "relax_like/ir.h"

namespace meshloom {

// Checks meshes, symbols, dataflow, each node's types, kernels, and what the module's stages
// promise. Throws a located Error.
void verify(const Module& module);

}  // namespace meshloom
