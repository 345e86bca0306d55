#include "relax_like/ops/distributed.h"

#include <algorithm>
#include <array>
#include <set>

namespace meshloom {
namespace {

std::vector<Type> declared_layout(const OpCall& call) {
  if (call.results.empty() || !call.results[0].sharding) {
    fail("it needs a result type with a sharding, such as `: f32[8] on @mesh[x]`");
  }
  constexpr std::array kFlows = {"both", "forward", "backward", "none"};
  if (call.has("flow") && std::ranges::count(kFlows, call.attr<std::string>("flow")) == 0) {
    fail("flow must be one of {}, not {}", join(kFlows), call.attr<std::string>("flow"));
  }
  return {call.operands[0].plain()};
}

Reducer reducer_of(const OpCall& call) {
  if (!call.has("reducer")) return Reducer::Sum;
  const auto& name = call.attr<std::string>("reducer");
  const std::optional<Reducer> reducer = parse_reducer(name);
  if (!reducer) fail("the reducer must be sum, product, max or min, not {}", name);
  return *reducer;
}

// One step of a redistribution, as edits to the type of its operand.
class Step {
 public:
  explicit Step(const OpCall& call)
      : call_(call), type_(call.operands[0]), axes_(group_axes(call)) {}

  Step& reduce() {
    const Reducer reducer = reducer_of(call_);
    if (!type_.sharding) return *this;
    Sharding& layout = *type_.sharding;
    for (const Axis& axis : axes_) {
      if (std::erase(layout.partial, axis) == 0 || layout.reducer != reducer) {
        fail("{} is not a pending {} over {}", call_.operands[0], name_of(reducer), axis);
      }
    }
    if (layout.partial.empty()) layout.reducer = Reducer::Sum;
    return *this;
  }

  Step& join_along(std::string_view attr) {
    const int64_t dim = dimension(attr);
    if (!type_.sharding) {
      type_.shape[0] = type_.shape[0] * size_of(axes_);
      return *this;
    }
    Axes& held = type_.sharding->dims[dim].axes;
    if (held.size() < axes_.size() || !std::equal(axes_.rbegin(), axes_.rend(), held.rbegin())) {
      fail("dimension {} of {} does not end with [{}]", dim, call_.operands[0], join(axes_));
    }
    held.resize(held.size() - axes_.size());
    return *this;
  }

  Step& split_along(std::string_view attr) {
    const int64_t dim = dimension(attr);
    if (type_.sharding) {
      Axes& held = type_.sharding->dims[dim].axes;
      held.insert(held.end(), axes_.begin(), axes_.end());
    } else if (mod(type_.shape[0], size_of(axes_)) == 0) {
      type_.shape[0] = floordiv(type_.shape[0], size_of(axes_));
    } else {
      fail("{} cannot be cut into {} equal parts", type_, size_of(axes_));
    }
    return *this;
  }

  std::vector<Type> result() const { return {type_}; }

 private:
  int64_t dimension(std::string_view attr) const {
    const int64_t dim = call_.dimension(attr, type_.rank());
    if (!type_.sharding && dim != 0) fail("in per-device code, {} must be 0", attr);
    return dim;
  }

  const OpCall& call_;
  Type type_;
  const Axes& axes_;
};

std::vector<Type> infer_permute(const OpCall& call) {
  if (call.operands[0].sharding) fail("it belongs in per-device code");
  const int64_t members = size_of(group_axes(call));
  const size_t count = call.attr<Shape>("sources").size();
  for (const char* name : {"sources", "targets"}) {
    const Extents list = call.integers(name);
    const std::set<int64_t> distinct(list.begin(), list.end());
    if (list.size() != count || distinct.size() != count ||
        (count > 0 && (*distinct.begin() < 0 || *distinct.rbegin() >= members))) {
      fail("{} must be {} different numbers below {}, not [{}]", name, count, members, join(list));
    }
  }
  return {call.operands[0]};
}

std::vector<AttrSpec> step_attrs(std::vector<AttrSpec> own) {
  own.insert(own.begin(), {"over", AttrKind::Sharding});
  own.push_back({"reason", AttrKind::String, true});
  own.push_back({"slots", AttrKind::Ints, true});
  return own;
}

}  // namespace

const OpDef kAnnotateSharding{
    .name = "annotate_sharding",
    .summary = "Asks for the operand in the declared layout, and lets that layout propagate.",
    .arity = 1,
    .attrs = {{"group", AttrKind::Int, true}, {"flow", AttrKind::String, true}},
    .infer = declared_layout,
};

const OpDef kRedistribute{
    .name = "redistribute",
    .summary = "The operand, moved to the declared layout.",
    .arity = 1,
    .attrs = {{"reason", AttrKind::String, true}},
    .infer = declared_layout,
};

const OpDef kReplicaToShard{
    .name = "redistribute_replica_to_shard",
    .summary = "Each device keeps its part of dimension `dim`; nothing is sent.",
    .arity = 1,
    .attrs = step_attrs({{"dim", AttrKind::Int}}),
    .infer =
        [](const OpCall& call) {
          if (!call.operands[0].sharding) fail("its operand must have a sharding");
          return Step(call).split_along("dim").result();
        },
};

const OpDef kAllReduce{
    .name = "ccl.allreduce",
    .summary = "Every member of the group gets the reduction of their values.",
    .arity = 1,
    .attrs = step_attrs({{"reducer", AttrKind::String, true}}),
    .infer = [](const OpCall& call) { return Step(call).reduce().result(); },
};

const OpDef kAllGather{
    .name = "ccl.allgather",
    .summary = "Every member of the group gets their values joined along `dim`.",
    .arity = 1,
    .attrs = step_attrs({{"dim", AttrKind::Int}}),
    .infer = [](const OpCall& call) { return Step(call).join_along("dim").result(); },
};

const OpDef kReduceScatter{
    .name = "ccl.reduce_scatter",
    .summary = "Each member of the group gets its part, along `dim`, of the reduction.",
    .arity = 1,
    .attrs = step_attrs({{"dim", AttrKind::Int}, {"reducer", AttrKind::String, true}}),
    .infer = [](const OpCall& call) { return Step(call).reduce().split_along("dim").result(); },
};

const OpDef kAllToAll{
    .name = "ccl.all_to_all",
    .summary = "Moves the group's split from dimension `from` to dimension `to`.",
    .arity = 1,
    .attrs = step_attrs({{"from", AttrKind::Int}, {"to", AttrKind::Int}}),
    .infer =
        [](const OpCall& call) { return Step(call).split_along("to").join_along("from").result(); },
};

const OpDef kPermute{
    .name = "ccl.permute",
    .summary = "Member `targets[i]` gets the value of member `sources[i]`; any other gets zeros.",
    .arity = 1,
    .attrs = step_attrs({{"sources", AttrKind::Ints}, {"targets", AttrKind::Ints}}),
    .infer = infer_permute,
};

const RegisterOps kRegisterDistributed{&kAnnotateSharding, &kRedistribute, &kReplicaToShard,
                                       &kAllReduce,        &kAllGather,    &kReduceScatter,
                                       &kAllToAll,         &kPermute};

Sharding group_over(const MeshPtr& mesh, const Axes& axes) { return {mesh, {{axes}}}; }

const Axes& group_axes(const OpCall& call) {
  const auto& over = call.attr<Sharding>("over");
  over.check(1);
  return over.dims[0].axes;
}

bool is_collective(const OpDef& op) { return op.name.starts_with("ccl."); }

bool is_layout_change(const OpDef& op) {
  return &op == &kAnnotateSharding || &op == &kRedistribute || &op == &kReplicaToShard ||
         (is_collective(op) && &op != &kPermute);
}

runtime::Collective collective_of(const OpCall& call) {
  using enum runtime::Collective::Kind;
  const OpDef* op = &call.op;
  runtime::Collective collective{
      .kind = op == &kAllReduce       ? AllReduce
              : op == &kAllGather     ? AllGather
              : op == &kReduceScatter ? ReduceScatter
              : op == &kAllToAll      ? AllToAll
                                      : Permute,
      .axes = device_axes(group_axes(call)),
      .dtype = call.operands[0].dtype,
      .reducer = reducer_of(call),
      .elements = product(call.operands[0].shape),
      .reason = call.has("reason") ? call.attr<std::string>("reason") : "",
  };
  if (op == &kPermute) {
    const Extents sources = call.integers("sources");
    const Extents targets = call.integers("targets");
    for (size_t i = 0; i < sources.size(); ++i)
      collective.pairs.emplace_back(sources[i], targets[i]);
  }
  return collective;
}

}  // namespace meshloom
