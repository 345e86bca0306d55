// NCCL and MPI cut and join contiguous chunks, which is to say dimension 0.
#pragma once

#include "relax_like/op.h"

namespace meshloom::distributed {

// Whether the collective, on plain tensors, cuts and joins no other dimension.
bool is_on_first_dimension(const OpCall& call);

// Makes that so throughout per-device code, with the transposes that it takes.
FunctionPtr move_to_first_dimension(const FunctionPtr& function);

}  // namespace meshloom::distributed
