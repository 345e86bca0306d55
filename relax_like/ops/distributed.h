// Ops that state or change a layout.
#pragma once

#include "relax_like/op.h"
#include "runtime/program.h"

namespace meshloom {

// These two take the layout from their declared type. Annotations with one `group` share a layout,
// and `flow` says which way layouts propagate through one: both, forward, backward or none.
extern const OpDef kAnnotateSharding;
extern const OpDef kRedistribute;

// The steps of a redistribution. `over` is a Sharding of one dimension, whose axes form the group.
//
// On a DTensor a step changes only the layout. On a plain tensor it is what each device does, and
// splits and joins on dimension 0.
extern const OpDef kReplicaToShard;  // over, dim; on DTensors only
extern const OpDef kAllReduce;       // over, reducer
extern const OpDef kAllGather;       // over, dim
extern const OpDef kReduceScatter;   // over, dim, reducer
extern const OpDef kAllToAll;        // over, from, to
extern const OpDef kPermute;         // over, sources, targets; on plain tensors only

// The value of `over` for these axes, and the reverse.
Sharding group_over(const MeshPtr& mesh, const Axes& axes);
const Axes& group_axes(const OpCall& call);

bool is_collective(const OpDef& op);
// Whether the op changes nothing but the layout, when applied to a DTensor.
bool is_layout_change(const OpDef& op);

// A ccl.* op on a plain tensor as the runtime sees it, without its buffers and source.
runtime::Collective collective_of(const OpCall& call);

}  // namespace meshloom
