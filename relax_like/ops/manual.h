// Partly manual code: the region of a `local` with the attribute `over`. There is one instance of
// it for each position along those axes, and each instance is a global program on the other axes.
#pragma once

#include "relax_like/op.h"

namespace meshloom {

// `layout` without `axes`: what part_along leaves out.
Sharding part_across(Sharding layout, const Axes& axes);

// `outside` as an instance sees it: its own part, laid out on the other axes. Throws an Error
// unless the manual axes come first in each dimension and cut it evenly.
Type inside_manual(const Type& outside, const Axes& manual);

// Each collective but send and receive has a twin, manual.*, which does between instances what it
// does between devices, and lets the other axes stay split. These give null for any other op.
const OpDef* manual_twin(const OpDef& collective);
const OpDef* per_device_twin(const OpDef& manual);

}  // namespace meshloom
