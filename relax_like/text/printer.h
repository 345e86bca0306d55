// Modules as text, which relax_like/text/parser.h reads back. The syntax is in docs/text-format.md.
#pragma once

#include <string>

#include "relax_like/ir.h"

namespace meshloom {

// With `locations`, each node is followed by `loc("file", line, column)`.
std::string print(const Module& module, bool locations = false);

}  // namespace meshloom
