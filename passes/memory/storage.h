// Which values of a lowered function are the same memory, and for how long it is needed.
#pragma once

#include <vector>

#include "relax_like/ir.h"

namespace meshloom {

// A reshape is a view. A kernel that updates an operand does so in place if that memory is the
// function's own, or donated to it, and is needed by nothing else from then on.
struct Storage {
  explicit Storage(const Function& function);

  std::vector<Value> owner;   // for each value, the first one in its memory
  std::vector<int> last_use;  // for each owner, the last node that needs the memory
  int end;                    // the last use of what is returned

  bool is_returned(Value value) const { return last_use[owner[value]] == end; }
};

}  // namespace meshloom
