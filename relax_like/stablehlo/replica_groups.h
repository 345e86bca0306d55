// Reads which devices a collective joins. The text names them by their ids, and here they are
// ranks. The program is one replica, whose partitions are the devices of the mesh.
#pragma once

#include <vector>

#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {

// The attribute replica_groups. `has_global_ids` is for ops that may have use_global_device_ids.
std::vector<Extents> read_groups(const Conversion& c, const Mesh& mesh, bool has_global_ids);

// The attribute source_target_pairs, as positions along the fewest axes.
struct Pairs {
  Axes axes;
  Extents sources;
  Extents targets;
};
Pairs read_pairs(const Conversion& c, const Mesh& mesh);

}  // namespace meshloom::stablehlo
