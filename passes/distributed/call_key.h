#pragma once

#include <string>

#include "relax_like/ir.h"

namespace meshloom::distributed {

// Equal only for nodes with the same op, attributes, regions and types. The layers of a model
// repeat a few such keys, and the sharding passes do their work once for each.
std::string key_of(const Function& function, const Node& node);

}  // namespace meshloom::distributed
