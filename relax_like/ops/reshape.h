#pragma once

#include <vector>

#include "core/sym_int.h"

namespace meshloom {

// A run of dimensions on each side of a reshape with equal products: [6, 4] and [2, 3, 4] have the
// groups {6 | 2, 3} and {4 | 4}.
struct ReshapeGroup {
  size_t from_begin, from_end;
  size_t to_begin, to_end;
};

// Each group begins with sizes other than 1. Dimensions in no group have size 1, unless there are
// no elements.
std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to);

}  // namespace meshloom
