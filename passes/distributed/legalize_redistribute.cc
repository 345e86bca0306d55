// Replaces each redistribute by the steps of its plan, still typed on DTensors.
#include <algorithm>

#include "passes/distributed/axes.h"
#include "passes/distributed/redistribution_plan.h"
#include "passes/distributed/shard_ops.h"
#include "passes/distributed/stage.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

using Kind = Step::Kind;

const OpDef& op_of(Kind kind) {
  switch (kind) {
    case Kind::Slice: return kReplicaToShard;
    case Kind::ReduceScatter: return kReduceScatter;
    case Kind::AllToAll: return kAllToAll;
    case Kind::AllReduce: return kAllReduce;
    case Kind::AllGather: return kAllGather;
    case Kind::Unreduce: break;
  }
  broken("the step is an op");
}

bool reduces(const Step& step) {
  return step.kind == Kind::AllReduce || step.kind == Kind::ReduceScatter;
}

// The layout before `step`, spelled so that the axes that the step takes stand apart.
Sharding spelled_for(const Step& step) {
  Sharding layout = merged(step.operand);
  const auto apart = [&](Axes axes) {
    std::erase_if(axes, [&](const Axis& axis) { return contains(step.over, axis); });
    return joined(merged(axes), merged(step.over));
  };
  if (step.from != Step::kNone)
    layout.dims[step.from].axes = apart(step.operand.dims[step.from].axes);
  if (reduces(step)) layout.partial = apart(step.operand.partial);
  return layout;
}

class Legalizer {
 public:
  Legalizer(Builder& builder, const Node& node, Value value)
      : builder_(builder), node_(node), value_(value) {}

  Value run(const Sharding& goal, const Facts& facts) {
    const Type type = builder_.type_of(value_);
    Sharding from = in_pieces(*type.sharding);
    from.mesh = goal.mesh;
    for (const Step& step : plan_redistribution(type.shape, from, in_pieces(goal), facts)) {
      step.kind == Kind::Unreduce ? unreduce(step.over, goal) : take(step);
    }
    respell(goal);
    return value_;
  }

 private:
  void apply_locally(const Sharding& layout, const LocalBody& body) {
    const Type type = builder_.type_of(value_).with(layout);
    value_ = add_local(builder_, {value_}, {type}, node_.location, body)[0];
  }

  // Names the same shards in another way: `x` as its two halves, say.
  void respell(const Sharding& layout) {
    if (*builder_.type_of(value_).sharding == layout) return;
    apply_locally(layout, [](Builder&, const std::vector<Value>& shards) { return shards; });
  }

  void take(const Step& step) {
    const Sharding needed = spelled_for(step);
    const Sharding held = *builder_.type_of(value_).sharding;
    if (held.dims != needed.dims || !std::ranges::is_permutation(held.partial, needed.partial)) {
      respell(needed);
    }
    Attrs attrs = node_.attrs;
    attrs["over"] = group_over(needed.mesh, merged(step.over));
    if (step.kind == Kind::AllToAll) {
      attrs["from"] = SymInt(step.from);
      attrs["to"] = SymInt(step.to);
    } else if (step.kind != Kind::AllReduce) {
      attrs["dim"] = SymInt(step.kind == Kind::AllGather ? step.from : step.to);
    }
    if (reduces(step) && needed.reducer != Reducer::Sum) {
      attrs["reducer"] = std::string(name_of(needed.reducer));
    }
    value_ = builder_.add(op_of(step.kind), {value_}, std::move(attrs))[0];
  }

  void unreduce(const Axes& over, const Sharding& goal) {
    apply_locally(goal, [&](Builder& region, const std::vector<Value>& shards) {
      const Type type = region.type_of(shards[0]);
      const tir::Buffer x{"x", type.dtype, type.shape};
      const auto element = [&](const std::vector<SymInt>& at) {
        return tir::choose(tir::less(coordinate_of(merged(over)), 1), x.at(at),
                           tir::constant(identity_of(goal.reducer, x.dtype)));
      };
      return std::vector{
          region.call_kernel(tir::block_kernel("unreduce", {x}, x.shape, element), shards)};
    });
  }

  Builder& builder_;
  const Node& node_;
  Value value_;
};

FunctionPtr legalize_redistribute(const Function& function, const Module& module) {
  mesh_of(function, module);  // refuses a move between meshes
  const Facts facts(module.symbols, module.devices());
  return map_bodies(function, [&](const Function& body) {
    return rewrite(body,
                   [&](Builder& builder, const Node& node, const auto& operands) -> Replacement {
                     if (node.op != &kRedistribute && node.op != &kAnnotateSharding) return {};
                     const Sharding& goal = *body.type_of(node.results[0]).sharding;
                     return {{Legalizer(builder, node, operands[0]).run(goal, facts)}};
                   });
  });
}

const RegisterPass kLegalizeRedistribute{sharding_stage(
    "LegalizeRedistribute", "Turns each redistribute into collectives and local slices.",
    {"PropagateSharding"}, legalize_redistribute)};

}  // namespace
}  // namespace meshloom::distributed
