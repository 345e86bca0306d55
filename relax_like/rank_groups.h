// Finds the mesh axes that lists of devices lie along.
#pragma once

#include <optional>
#include <vector>

#include "core/tensor.h"
#include "relax_like/sharding.h"

namespace meshloom {

// The id of the device at each rank, and the reverse.
Extents device_ids_of(const Mesh& mesh);
std::optional<Extents> ranks_of(const Mesh& mesh, const Extents& device_ids);

Axes axes_of(const Mesh& mesh);

// The axes whose groups of ranks are exactly `groups`, each in its order, if there are any. On
// [x=2, y=4], the groups [0, 4, 1, 5] and [2, 6, 3, 7] lie along (y:(2)2, x).
std::optional<Axes> axes_along(const Mesh& mesh, const std::vector<Extents>& groups);

// The reverse of axes_along.
std::vector<Extents> groups_along(const Mesh& mesh, const Axes& axes);

// Any lists of ranks, as positions along the fewest whole axes: the lists recur along the others.
struct Positions {
  Axes axes;
  std::vector<Extents> rows;
};
Positions positions_of(const Mesh& mesh, const std::vector<Extents>& lists);

// The axes of `to` that order the same devices as `axis` of `from` does, if there are any.
std::optional<Axes> same_axis_on(const Mesh& to, const Mesh& from, const Axis& axis);

}  // namespace meshloom
