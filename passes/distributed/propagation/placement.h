// Writes a solution into the function: a layout on every value, and a redistribute for each move.
#pragma once

#include <functional>
#include <string>

#include "passes/distributed/propagation/search.h"

namespace meshloom::distributed {

// Told of each operand that is gathered only because its op cannot be split as the operand is.
using OnReplication = std::function<void(const Location& where, const std::string& message)>;

FunctionPtr place(const Sites& graph, const Solution& solution, const Layouts& layouts,
                  const OnReplication& on_replication);

}  // namespace meshloom::distributed
