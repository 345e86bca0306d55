// The annotations that share the attribute `group`, and so a layout.
#pragma once

#include <deque>
#include <map>

#include "passes/distributed/propagation/layouts.h"

namespace meshloom::distributed {

struct Group {
  Sharding annotation;  // all that is said of its members
  size_t members = 0;
};

struct Groups {
  std::deque<Group> all;
  std::map<SymInt, const Group*> by_id;  // groups with a value in common are one
};

// A group takes in the annotations on its members' operands, since they are the same values. Throws
// an Error that names both places if two annotations contradict each other.
Groups groups_of(const Function& function, Layouts& layouts);

}  // namespace meshloom::distributed
