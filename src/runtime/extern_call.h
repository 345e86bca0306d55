// Calls out of a running program, to functions that users have put in the registry.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace meshloom::runtime {

// Calls `function` with two lists: the inputs, and the outputs for it to fill. It may keep either.
void call_extern(const std::string& function, const std::vector<Tensor>& inputs,
                 const std::vector<Tensor>& outputs);

// Whether such a function threw `error`, which must then reach the caller as it is.
bool is_foreign(const std::exception& error);

// Throws an Error on a thread that is inside such a function: calls take turns, so a second one
// would wait for ever for the first.
void refuse_inside_extern();

}  // namespace meshloom::runtime
