// Wraps each op in a `local` node whose region computes one shard. The types of a node say how it
// is split, so this pass makes no choices.
#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "passes/distributed/axes.h"
#include "passes/distributed/call_key.h"
#include "passes/distributed/local_block.h"
#include "passes/distributed/shard_ops.h"
#include "passes/distributed/shifted_slices.h"
#include "passes/distributed/stage.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"
#include "tir/linearity.h"

namespace meshloom::distributed {
namespace {

using Kind = tir::Factor::Kind;

bool is_lowered(const Node& node) {
  return node.op == &kLocal || is_layout_change(*node.op) || is_control_flow(*node.op);
}

int64_t position_of(const std::vector<int>& dims, int factor) {
  return std::ranges::find(dims, factor) - dims.begin();
}

// The attributes with which the op itself, given shards, computes `local`; if there are any.
std::optional<Attrs> attrs_for_shards(const OpCall& call, const tir::Kernel& local) {
  if (&call.op == &kCallTir) return {};
  Attrs attrs = call.attrs;
  if (call.has("shape")) attrs["shape"] = local.outputs[0].shape;
  OpCall on_shards{call.op, {}, attrs, call.regions};
  for (const tir::Buffer& input : local.inputs) {
    on_shards.operands.push_back({input.dtype, input.shape});
  }
  try {
    on_shards.results = infer_types(on_shards);
  } catch (const Error&) {
    return {};  // its other attributes do not fit the shards
  }
  return *kernel_of(on_shards) == local ? std::optional(attrs) : std::nullopt;
}

class Lowering {
 public:
  Lowering(const Function& function, const Module& module, MeshPtr mesh)
      : function_(function),
        mesh_(std::move(mesh)),
        facts_(module.symbols, module.devices()),
        readers_(function.values.size()) {
    for (const Node& node : function.nodes) {
      if (node.operands.size() == 1 && !is_lowered(node))
        readers_[node.operands[0]].push_back(&node);
    }
  }

  std::optional<std::vector<Value>> lower(Builder& builder, const Node& node,
                                          const std::vector<Value>& operands) {
    if (is_lowered(node)) return {};
    if (const auto done = slices_.find(&node); done != slices_.end()) return {{done->second}};
    FunctionPtr& known = regions_[key_of(function_, node)];
    if (known) return builder.add(kLocal, operands, {}, function_.types_of(node.results), {known});
    const OpCall call = OpCall::of(function_, node);
    const tir::FactorRule rule = rule_of(call);
    const Split split = split_of(node, rule);
    if (const int f = split.find_split(Kind::Shifted); f != tir::kNoFactor) {
      lower_slices(builder, node, operands[0], position_of(rule.operands[0], f));
      return {{slices_.at(&node)}};
    }
    // Equal nodes share the region, so its ops have no location but that of the node around them.
    std::vector<Value> results = located_at(node.location, [&] {
      return add_local(builder, operands, call.results, {},
                       [&](Builder& region, const std::vector<Value>& shards) {
                         return compute_shard(region, node, split, shards);
                       });
    });
    known = builder.producer(results[0])->regions[0];
    return results;
  }

 private:
  Sharding layout_of(const Type& type) const {
    Sharding layout = in_pieces(*type.sharding);
    layout.mesh = mesh_;
    return layout;
  }

  tir::FactorRule rule_of(const OpCall& call) const {
    std::vector<Sharding> layouts;
    for (const Type& type : call.operands) layouts.push_back(layout_of(type));
    return narrow_rule(factor_rule(call), layouts);
  }

  // What is pending on the operands, if the op lets it ride.
  Split::Pending pending_on(const OpCall& call) const {
    Split::Pending pending;
    for (const Type& type : call.operands) {
      pending.operands.push_back(!type.sharding->partial.empty());
      if (!pending.operands.back()) continue;
      pending.axes = layout_of(type).partial;
      pending.reducer = type.sharding->reducer;
    }
    const tir::KernelPtr kernel = pending.axes.empty() ? nullptr : kernel_of(call);
    const std::vector<bool> any_divisor(call.operands.size(), true);
    const bool rides =
        kernel && tir::is_linear(*kernel, pending.reducer, pending.operands, any_divisor);
    return rides ? pending : Split::Pending();
  }

  Split split_of(const Node& node, const tir::FactorRule& rule) const {
    const OpCall call = OpCall::of(function_, node);
    Split split(mesh_, rule);
    split.pending = pending_on(call);
    for (size_t i = 0; i < call.operands.size(); ++i) {
      split.follow(rule.operands[i], layout_of(call.operands[i]), facts_);
    }
    for (size_t i = 0; i < call.results.size(); ++i) {
      split.follow(rule.results[i], layout_of(call.results[i]), facts_);
    }
    const auto expect = [&](const Type& type, const Sharding& layout, const char* role, size_t i) {
      if (layout_of(type) == layout) return;
      fail_at(node.location,
              "{}: the layouts do not fit together: {} {} is on {}, but must be on {}",
              call.op.name, role, i, *type.sharding, merged(layout));
    };
    for (size_t i = 0; i < call.operands.size(); ++i) {
      expect(call.operands[i], split.operand_layout(i), "operand", i);
    }
    for (size_t i = 0; i < call.results.size(); ++i) {
      expect(call.results[i], split.result_layout(i), "result", i);
    }
    return split;
  }

  std::vector<Value> compute_shard(Builder& region, const Node& node, const Split& split,
                                   std::vector<Value> shards) const {
    const OpCall call = OpCall::of(function_, node);
    std::vector<Type> results = call.results;
    for (Type& type : results) type = type.shard();
    if (node.op == &kReshape && !split.is_whole()) {
      return {reshape_shard(region, shards[0], results[0].shape)};
    }
    // An op that brings its own rule promises to work on shards as it does on whole tensors.
    if (split.is_whole() || node.op->rule) {
      return region.add(*node.op, shards, node.attrs, results, node.regions);
    }
    const tir::KernelPtr kernel = kernel_of(call);
    for (const int f : padded_sums(*kernel, split, facts_)) zero_padding(region, split, f, shards);
    tir::Kernel local = localize(*kernel, split, facts_);
    if (std::optional<Attrs> attrs = attrs_for_shards(call, local)) {
      return region.add(*node.op, shards, std::move(*attrs));
    }
    return {region.call_kernel(std::move(local), shards)};
  }

  static void zero_padding(Builder& region, const Split& split, int f, std::vector<Value>& shards) {
    const SymInt end = split.rule->factors[f].extent - split.offset(f);
    for (size_t i = 0; i < shards.size(); ++i) {
      const int64_t dim = position_of(split.rule->operands[i], f);
      if (dim == std::ssize(split.rule->operands[i])) continue;
      shards[i] = padded_slice_along(region, shards[i], dim, 0, split.chunk(f), end);
    }
  }

  // All slices of one value along one dimension become one node, so that they share the traffic.
  void lower_slices(Builder& builder, const Node& first, Value operand, int64_t dim) {
    std::vector<const Node*> nodes;
    std::vector<ShiftedSlice> slices;
    std::vector<Type> types;
    for (const Node* node : readers_[first.operands[0]]) {
      const OpCall call = OpCall::of(function_, *node);
      const tir::FactorRule rule = rule_of(call);
      const int f = rule.operands[0][dim];
      if (f == tir::kNoFactor || rule.factors[f].kind != Kind::Shifted) continue;
      nodes.push_back(node);
      slices.push_back(
          {localize(*kernel_of(call), split_of(*node, rule), facts_), rule.factors[f]});
      types.push_back(call.results[0]);
    }
    const auto body = [&](Builder& region, const std::vector<Value>& shards) {
      return located_at(first.location, [&] {
        return exchange_slices(region, shards[0], builder.type_of(operand), dim, slices);
      });
    };
    const std::vector<Value> results = add_local(builder, {operand}, types, first.location, body);
    for (size_t i = 0; i < nodes.size(); ++i) slices_[nodes[i]] = results[i];
  }

  const Function& function_;
  const MeshPtr mesh_;
  const Facts facts_;
  std::vector<std::vector<const Node*>> readers_;  // of each value, the ops that take it alone
  std::map<const Node*, Value> slices_;            // those that are lowered already
  std::unordered_map<std::string, FunctionPtr> regions_;  // by key
};

FunctionPtr lower_global_view_to_local_view(const Function& function, const Module& module) {
  const MeshPtr mesh = mesh_of(function, module);
  return map_bodies(function, [&](const Function& body) {
    Lowering lowering(body, module, mesh);
    return rewrite(body, std::bind_front(&Lowering::lower, &lowering));
  });
}

const RegisterPass kLowerGlobalViewToLocalView{sharding_stage(
    "LowerGlobalViewToLocalView",
    "Makes each op compute one shard, with the offsets, masks and exchanges that this takes.",
    {"PropagateSharding"}, lower_global_view_to_local_view)};

}  // namespace
}  // namespace meshloom::distributed
