// What a module asks of its callers.
#pragma once

#include <vector>

#include "relax_like/ir.h"
#include "runtime/signature.h"

namespace meshloom {

// The module's requirements, and those of its ops that the symbols' bounds do not prove.
std::vector<Requirement> requirements_of(const Module& module);

// The types that the callers of a function see. If it is written for each device, they are stacks.
GlobalSignature global_types(const Function& function);
// `[devices, ...]`, of which each device holds the row of its rank.
Type stack_of(Type type, const MeshPtr& mesh);

// The entry function as its callers see it.
runtime::Signature signature_of(const Module& module);

}  // namespace meshloom
