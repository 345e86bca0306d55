// Ops that state or change a layout, and those by which devices communicate.
#pragma once

#include "relax_like/op.h"
#include "runtime/collective.h"

namespace meshloom {

// These two take the layout from their declared type. Annotations with one `group` share a layout,
// and `flow` says which way layouts propagate through one: both, forward, backward or none.
extern const OpDef kAnnotateSharding;
extern const OpDef kRedistribute;

// The steps of a redistribution. `over` is a Sharding of one dimension, whose axes form the group.
// On a DTensor a step changes only the layout, and on a plain tensor it is what each device does.
extern const OpDef kReplicaToShard;  // over, dim; on DTensors only
extern const OpDef kAllReduce;       // over, reducer
extern const OpDef kAllGather;       // over, dim
extern const OpDef kReduceScatter;   // over, dim, reducer
extern const OpDef kAllToAll;        // over, from, to

// These are for plain tensors only. The root of a group is its first member.
extern const OpDef kPermute;              // over, sources, targets
extern const OpDef kCollectiveBroadcast;  // over
extern const OpDef kCollectiveReduce;     // over, reducer
extern const OpDef kSend;                 // over, sources, targets, channel, direct; no result
extern const OpDef kReceive;              // the same; no operand, and its type is declared

// On plain tensors, a collective with no `sources` may have `groups`: rows of positions along
// `over`, padded with -1. A device in no row gets zeros. With `ordered`, a collective may meet one
// that other devices reach elsewhere in the program.

// Its operand. A collective that nothing else uses may be under way until then.
extern const OpDef kWait;

// The value of `over` for these axes, and the reverse.
Sharding group_over(const MeshPtr& mesh, const Axes& axes);
const Axes& group_axes(const OpCall& call);

bool is_collective(const OpDef& op);  // any ccl.* op but the wait
// Whether the op changes nothing but the layout, when applied to a DTensor.
bool is_layout_change(const OpDef& op);

// Whether the node, or one inside it, is a send, a receive or an ordered collective. It is never
// dropped, merged or repeated, and no communication moves past it.
bool has_effects(const Node& node);
// The same, for any collective.
bool communicates(const Node& node);

// A collective on plain tensors as the runtime sees it, which is as if on dimension 0. It has no
// source.
runtime::Collective collective_of(const OpCall& call);

}  // namespace meshloom
