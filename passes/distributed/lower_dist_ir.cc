// Leaves the plain program that every device runs. The collectives of the runtime split and join
// contiguous blocks, so a step along another dimension gets a transpose, and an uneven one is
// padded before or trimmed after.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/facts.h"
#include "passes/distributed/redistribution_plan.h"
#include "passes/distributed/shard_ops.h"
#include "passes/distributed/stage.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"

namespace meshloom::distributed {
namespace {

// Moves dimension `from` of `value`, seen with `shape`, to position `to`, and sees that with
// `result`.
Value move_dimension(Builder& builder, Value value, const Shape& shape, int64_t from, int64_t to,
                     const Shape& result) {
  Extents order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  Extents moving = order;
  std::erase_if(moving, [&](int64_t d) { return shape[d] == 1; });
  if (!std::ranges::is_sorted(moving)) {
    value = builder.op("transpose", {builder.reshape(value, shape)}, {{"perm", to_shape(order)}});
  }
  return builder.reshape(value, result);
}

Shape inserted(Shape shape, int64_t dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

Shape scaled(Shape shape, int64_t dim, int64_t factor) {
  shape[dim] = shape[dim] * factor;
  return shape;
}

// One step of a redistribution, as each device takes it.
class StepLowering {
 public:
  StepLowering(Builder& builder, const OpCall& call, const Facts& facts)
      : builder_(builder),
        call_(call),
        facts_(facts),
        members_(size_of(group_axes(call))),
        result_(call.results[0].shard().shape) {}

  Value run(Value shard) {
    const OpDef* op = &call_.op;
    if (members_ == 1) return shard;
    if (op == &kAllReduce) return communicate(shard);
    if (op == &kReplicaToShard) return keep_part(shard, dimension("dim"));
    if (op == &kReduceScatter) return communicate(stack_blocks(shard, dimension("dim")));
    if (op == &kAllGather) {
      const Shape block = builder_.type_of(shard).shape;
      return join_blocks(communicate(shard), block, dimension("dim"));
    }
    const int64_t from = dimension("from");
    const int64_t to = dimension("to");
    if (from == to) fail("{}: from and to must differ", op->name);
    Shape block = builder_.type_of(shard).shape;
    block[to] = result_[to];
    return join_blocks(communicate(stack_blocks(shard, to)), block, from);
  }

 private:
  // The dimension that an attribute names, which the step must cut at the boundaries of shards.
  int64_t dimension(std::string_view attr) const {
    const int64_t d = call_.dimension(attr, result_.size());
    const SymInt& size = call_.results[0].shape[d];
    const int64_t before = size_of(call_.operands[0].sharding->dims[d].axes);
    const int64_t after = size_of(call_.results[0].sharding->dims[d].axes);
    const auto [coarse, fine] = std::minmax(before, after);
    if (!shards_nest(size, coarse, fine, facts_)) {
      fail("{}: {} shards of {} elements are not made of {} smaller ones; use redistribute",
           call_.op.name, coarse, size, fine);
    }
    return d;
  }

  Value communicate(Value value) {
    Attrs attrs = call_.attrs;
    for (const char* name : {"dim", "from", "to"}) {
      if (attrs.contains(name)) attrs[name] = SymInt(0);
    }
    return builder_.add(call_.op, {value}, std::move(attrs))[0];
  }

  Value keep_part(Value shard, int64_t dim) {
    const SymInt size = builder_.type_of(shard).shape[dim];
    const SymInt start = coordinate_of(group_axes(call_)) * result_[dim];
    const int64_t shards = size_of(call_.results[0].sharding->dims[dim].axes);
    const bool in_bounds = size == result_[dim] * members_ ||
                           facts_.proves_multiple(call_.results[0].shape[dim], shards);
    return in_bounds ? slice_along(builder_, shard, dim, start, result_[dim])
                     : padded_slice_along(builder_, shard, dim, start, result_[dim], size);
  }

  // Cuts `dim` into a block for each member, and lays the blocks one after another.
  Value stack_blocks(Value shard, int64_t dim) {
    Shape block = builder_.type_of(shard).shape;
    const SymInt size = std::exchange(block[dim], result_[dim]);
    if (size != block[dim] * members_) {
      shard = padded_slice_along(builder_, shard, dim, 0, block[dim] * members_, size);
    }
    return move_dimension(builder_, shard, inserted(block, dim, members_), dim, 0,
                          scaled(block, 0, members_));
  }

  // The reverse: joins blocks of the shape `block` along `dim`, and drops the padding at its end.
  Value join_blocks(Value stack, const Shape& block, int64_t dim) {
    const Value whole = move_dimension(builder_, stack, inserted(block, 0, members_), 0, dim,
                                       scaled(block, dim, members_));
    return slice_along(builder_, whole, dim, 0, result_[dim]);
  }

  Builder& builder_;
  const OpCall& call_;
  const Facts& facts_;
  const int64_t members_;
  const Shape result_;
};

FunctionPtr lower_body(const Function& function, const Facts& facts,
                       std::optional<GlobalSignature> global = {});

// Nothing moves between a loop or a branch and its regions, and all devices go the same way.
std::vector<Value> lower_control(Builder& builder, const OpCall& call,
                                 const std::vector<Value>& shards, const Facts& facts) {
  const auto expect = [&](const std::vector<Type>& inside, const std::vector<Type>& outside) {
    if (inside == outside) return;
    fail("{}: the layouts do not fit together: a region has ({}) for ({})", call.op.name,
         join(inside), join(outside));
  };
  const auto whole = [](const Type& type) {
    return std::vector{type.with(Sharding::replicated(type.sharding->mesh, 0))};
  };
  if (is_loop(call.op)) {
    expect(call.results, {call.operands.begin(), call.operands.begin() + std::ssize(call.results)});
  } else {
    expect({call.operands[0]}, whole(call.operands[0]));
  }
  std::vector<FunctionPtr> regions;
  for (const FunctionPtr& region : call.regions) {
    const std::vector<Type> results = region->types_of(region->results);
    expect(region->param_types(), call.operands);
    expect(results, &call.op == &kWhile && regions.empty() ? whole(results[0]) : call.results);
    regions.push_back(lower_body(*region, facts));
  }
  return builder.add(call.op, shards, call.attrs, {}, regions);
}

std::vector<Value> lower_node(Builder& builder, const OpCall& call,
                              const std::vector<Value>& shards, const Facts& facts) {
  if (&call.op == &kLocal) return builder.splice(*call.regions[0], shards);
  if (is_control_flow(call.op)) return lower_control(builder, call, shards, facts);
  if (!is_layout_change(call.op) || !call.has("over")) {
    fail("{} is still in the global view, although the earlier sharding passes have run",
         call.op.name);
  }
  return {StepLowering(builder, call, facts).run(shards[0])};
}

FunctionPtr lower_body(const Function& function, const Facts& facts,
                       std::optional<GlobalSignature> global) {
  Builder builder(function.name, function.location);
  std::vector<Value> shards(function.values.size());
  for (const Param& param : function.params) {
    const Function::ValueInfo& info = function.values[param.value];
    builder.set_location(param.location);
    shards[param.value] = builder.param(info.name, info.type.shard(), param.donated);
  }
  for (const Node& node : function.nodes) {
    builder.set_location(node.location);
    const std::vector<Value> results = located_at(node.location, [&] {
      return lower_node(builder, OpCall::of(function, node), lookup(shards, node.operands), facts);
    });
    for (size_t i = 0; i < results.size(); ++i) {
      shards[node.results[i]] = results[i];
      if (builder.producer(results[i]) != nullptr &&
          builder.function().values[results[i]].name.empty()) {
        builder.set_name(results[i], function.values[node.results[i]].name);
      }
    }
  }
  return builder.finish(lookup(shards, function.results), std::move(global));
}

FunctionPtr lower_dist_ir(const Function& function, const Module& module) {
  return lower_body(function, Facts(module.symbols, module.devices()),
                    GlobalSignature{function.param_types(), function.types_of(function.results)});
}

const RegisterPass kLowerDistIR{sharding_stage(
    "LowerDistIR", "Leaves the plain program that each device runs on its shards.",
    {"PropagateSharding", "LowerGlobalViewToLocalView", "LegalizeRedistribute"}, lower_dist_ir)};

}  // namespace
}  // namespace meshloom::distributed
