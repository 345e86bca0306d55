#pragma once

#include <vector>

#include "tir/schedule/nest.h"

namespace meshloom::tir {

// `original` with the loops of `nests` for a body. Each nest reads only those before it.
// Throws an Error with the reason if they cannot be arranged as they ask.
Kernel arrange(const Kernel& original, std::vector<Nest> nests, NameSupply names);

}  // namespace meshloom::tir
