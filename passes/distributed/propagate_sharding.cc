// Gives every value a layout. After the flood has said what each value would like, the nodes are
// taken in order, and each is split in the way that costs least given where its operands really
// are. A value is then moved only when a user needs it elsewhere.
#include <algorithm>
#include <optional>
#include <utility>

#include "passes/distributed/axes.h"
#include "passes/distributed/flood.h"
#include "passes/distributed/redistribution_plan.h"
#include "passes/distributed/split.h"
#include "passes/distributed/stage.h"
#include "passes/graph/dead_code.h"
#include "passes/graph/inline_calls.h"
#include "passes/graph/open_kernels.h"
#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"

namespace meshloom::distributed {
namespace {

using Kind = tir::Factor::Kind;

// The price of one step of an op's loops, in bytes sent. At this price a matmul is all but never
// repeated to save traffic, while an elementwise op may be.
constexpr double kBytesPerStep = 1;

tir::FactorRule rule_of(const OpCall& call) {
  if (&call.op != &kAnnotateSharding) return factor_rule(call);
  tir::FactorRule identity{.operands = {{}}};
  for (const SymInt& size : call.operands[0].shape) {
    identity.operands[0].push_back(static_cast<int>(identity.factors.size()));
    identity.factors.push_back({.extent = size});
  }
  identity.results = identity.operands;
  return identity;
}

// Whether the op makes a tensor from nothing, like iota, or by repeating one, like broadcast. It is
// cheaper to do that again than to move the result.
bool is_expansion(const OpCall& call, const tir::FactorRule& rule) {
  const auto is_parallel = [](const tir::Factor& factor) { return factor.kind == Kind::Parallel; };
  if (call.operands.size() > 1 || call.op.rule || !std::ranges::all_of(rule.factors, is_parallel)) {
    return false;
  }
  const auto is_repeated = [&](int f) {
    return f != tir::kNoFactor &&
           (call.operands.empty() ||
            (std::ranges::count(rule.operands[0], f) == 0 &&
             (rule.factors[f].extent != 1 || call.results[0].rank() > call.operands[0].rank())));
  };
  if (call.results.size() != 1 || std::ranges::none_of(rule.results[0], is_repeated)) return false;
  return call.operands.empty() || tir::as_move(kernel_of(call)->only_block()->value) != nullptr;
}

Sharding closed(Sharding layout) {
  for (Sharding::Dim& dim : layout.dims) dim.open = false;
  return layout;
}

// The layout nearest to `actual` that `wish` allows.
Sharding settle(Sharding wish, const Sharding& actual) {
  for (size_t d = 0; d < wish.dims.size(); ++d) {
    Sharding::Dim& dim = wish.dims[d];
    if (!dim.open || !starts_with(actual.dims[d].axes, dim.axes)) continue;
    for (const Axis& axis : after(actual.dims[d].axes, dim.axes.size())) {
      if (!wish.can_take(axis)) break;
      dim.axes.push_back(axis);
    }
  }
  return closed(std::move(wish));
}

// The op's name for messages, which is the same before and after LegalizeOps.
const std::string& title_of(const Node& node) {
  return node.op == &kCallTir ? std::get<tir::KernelPtr>(node.attrs.at("kernel"))->name
                              : node.op->name;
}

// Layouts are in pieces throughout, and are merged as they go into types.
class Propagation {
 public:
  Propagation(const Function& function, const Module& module, MeshPtr mesh)
      : function_(function),
        module_(module),
        mesh_(std::move(mesh)),
        facts_(module.symbols, module.devices()),
        sizes_(typical_bindings(module.symbols)),
        builder_(function.name, function.location),
        placed_(function.values.size()) {
    for (const Node& node : function.nodes) rules_.push_back(rule_of(OpCall::of(function, node)));
    wishes_ = flood(function, rules_, mesh_, facts_);
  }

  // The results are left where they are, unless `layouts` gives one for each.
  FunctionPtr run(const std::vector<Sharding>& layouts = {}) {
    for (const Param& param : function_.params) {
      const Sharding layout = closed(wishes_[param.value]);
      builder_.set_location(param.location);
      set_home(param.value, layout,
               builder_.param(function_.values[param.value].name, type_in(param.value, layout),
                              param.donated));
    }
    for (size_t n = 0; n < rules_.size(); ++n) place(n);
    std::vector<Value> results;
    for (const Value value : function_.results) {
      const Sharding& layout = layouts.empty() ? placed_[value].home : layouts[results.size()];
      results.push_back(fetch(value, layout, {function_.location, "it is returned"}));
    }
    return drop_dead_code(*builder_.finish(results));
  }

 private:
  struct Copy {
    Sharding layout;
    Value value;  // in the new function
  };
  struct Placed {
    Sharding home;  // where its op leaves it
    std::vector<Copy> copies;
    std::optional<size_t> expansion;  // the node that makes each copy anew, when it is asked for
  };
  struct Cause {
    Location location;
    std::string reason;
  };

  Type type_in(Value value, const Sharding& layout) const {
    return function_.type_of(value).with(merged(layout));
  }

  void set_home(Value value, const Sharding& layout, Value copy) {
    placed_[value] = {layout, {{layout, copy}}};
  }

  // Costs.

  double cost_of_move(Value value, const Sharding& from, const Sharding& to) const {
    const Type& type = function_.type_of(value);
    return bytes_sent(plan_redistribution(type.shape, from, to, facts_), type, sizes_);
  }

  const Copy& nearest_copy(Value value, const Sharding& layout) const {
    return *std::ranges::min_element(placed_[value].copies, {}, [&](const Copy& copy) {
      return copy.layout == layout ? -1 : cost_of_move(value, copy.layout, layout);
    });
  }

  Split split_giving(size_t n, const Sharding& layout) const {
    Split split(mesh_, rules_[n]);
    split.follow(rules_[n].results[0], layout, facts_);
    return split;
  }

  double cost_of_fetch(Value value, const Sharding& layout) const {
    if (const std::optional<size_t> n = placed_[value].expansion) {
      return cost_of_operands(function_.nodes[*n], split_giving(*n, layout));
    }
    return cost_of_move(value, nearest_copy(value, layout).layout, layout);
  }

  double cost_of_operands(const Node& node, const Split& split) const {
    double bytes = 0;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      bytes += cost_of_fetch(node.operands[i], split.operand_layout(i));
    }
    return bytes;
  }

  double cost_of(const Node& node, const Split& split) const {
    double bytes = cost_of_operands(node, split);
    for (size_t i = 0; i < node.results.size(); ++i) {
      const Value value = node.results[i];
      const Sharding layout = split.result_layout(i);
      bytes += cost_of_move(value, layout, settle(wishes_[value], layout));
      if (split.find_split(Kind::Shifted) != tir::kNoFactor) {
        bytes += shard_bytes(function_.type_of(value), layout, sizes_);
      }
    }
    return bytes + kBytesPerStep * steps_of(split);
  }

  double steps_of(const Split& split) const {
    double steps = 1;
    for (int f = 0; f < std::ssize(split.axes); ++f) {
      const tir::Factor& factor = split.rule->factors[f];
      // A triangular loop has no one extent, and is never split.
      const auto bounds_it = [&](const tir::Factor& other) {
        return factor.extent.uses(other.iter);
      };
      if (factor.kind == Kind::Lookup || std::ranges::any_of(split.rule->factors, bounds_it))
        continue;
      steps *= static_cast<double>(split.chunk(f).evaluate(sizes_));
    }
    return steps;
  }

  // Each tensor of the node leads in turn, with the others filling in and then alone.
  std::vector<Split> candidates(const Node& node, const tir::FactorRule& rule) const {
    std::vector<std::pair<const std::vector<int>*, const Sharding*>> tensors;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      tensors.emplace_back(&rule.operands[i], &placed_[node.operands[i]].home);
    }
    for (size_t i = 0; i < node.results.size(); ++i) {
      tensors.emplace_back(&rule.results[i], &wishes_[node.results[i]]);
    }
    std::vector<Split> splits;
    const auto offer = [&](const Split& split) {
      if (std::ranges::count(splits, split.axes, &Split::axes) == 0) splits.push_back(split);
    };
    for (const auto& [dims, layout] : tensors) {
      Split alone(mesh_, rule);
      alone.follow(*dims, *layout, facts_);
      Split filled = alone;
      for (const auto& other : tensors) filled.follow(*other.first, *other.second, facts_);
      offer(filled);
      offer(alone);
    }
    if (splits.empty()) splits.emplace_back(mesh_, rule);
    return splits;
  }

  Split cheapest_split(const Node& node, const tir::FactorRule& rule) const {
    const std::vector<Split> splits = candidates(node, rule);
    if (splits.size() == 1) return splits[0];
    std::vector<double> costs;
    costs.reserve(splits.size());
    for (const Split& split : splits) costs.push_back(cost_of(node, split));
    return splits[std::ranges::min_element(costs) - costs.begin()];
  }

  // Emission.

  Value redistribute(Value copy, const Type& type, const Cause& cause) {
    if (builder_.type_of(copy) == type) return copy;
    builder_.set_location(cause.location);
    return builder_.add(kRedistribute, {copy}, {{"reason", cause.reason}}, {type})[0];
  }

  // `value` in `layout`, which is made at most once.
  Value fetch(Value value, const Sharding& layout, const Cause& cause) {
    Placed& placed = placed_[value];
    const auto found = std::ranges::find(placed.copies, layout, &Copy::layout);
    if (found != placed.copies.end()) return found->value;
    const Value source = placed.expansion ? emit(function_.nodes[*placed.expansion],
                                                 split_giving(*placed.expansion, layout), &cause)[0]
                                          : nearest_copy(value, layout).value;
    placed.copies.push_back({layout, redistribute(source, type_in(value, layout), cause)});
    return placed.copies.back().value;
  }

  std::vector<Value> add(const Node& node, std::vector<Value> operands, std::vector<Type> types) {
    builder_.set_location(node.location);
    std::vector<Value> results =
        builder_.add(*node.op, std::move(operands), node.attrs, std::move(types), node.regions);
    for (size_t i = 0; i < results.size(); ++i) {
      builder_.set_name(results[i], function_.values[node.results[i]].name);
    }
    return results;
  }

  // Moves of the operands are put down to `cause` if there is one, and else to the node.
  std::vector<Value> emit(const Node& node, const Split& split, const Cause* cause = nullptr) {
    std::vector<Value> operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Sharding layout = split.operand_layout(i);
      const Cause own{node.location,
                      fmt::format("{} needs operand {} on {}", title_of(node), i, merged(layout))};
      operands.push_back(fetch(node.operands[i], layout, cause != nullptr ? *cause : own));
    }
    std::vector<Type> types;
    for (size_t i = 0; i < node.results.size(); ++i) {
      types.push_back(type_in(node.results[i], split.result_layout(i)));
    }
    return add(node, std::move(operands), std::move(types));
  }

  void place(size_t n) {
    const Node& node = function_.nodes[n];
    if (node.op == &kAnnotateSharding || node.op == &kRedistribute) return place_annotation(node);
    if (node.op == &kLocal || is_layout_change(*node.op)) return place_manual(node);
    if (is_control_flow(*node.op)) return place_control(node);

    std::vector<Sharding> homes;
    for (const Value value : node.operands) homes.push_back(placed_[value].home);
    const tir::FactorRule rule = narrow_rule(rules_[n], homes);
    const Split split = cheapest_split(node, rule);
    if (is_expansion(OpCall::of(function_, node), rules_[n]) &&
        !function_.type_of(node.results[0]).sharding) {
      placed_[node.results[0]] = {.home = split.result_layout(0), .expansion = n};
      return;
    }
    const std::vector<Value> results = emit(node, split);
    for (size_t i = 0; i < results.size(); ++i) finish_result(node, split, i, results[i]);
  }

  // Reduces a partial result, and takes an annotated one to its layout.
  void finish_result(const Node& node, const Split& split, size_t i, Value result) {
    const Value value = node.results[i];
    const Sharding actual = split.result_layout(i);
    if (actual.partial.empty() && !function_.type_of(value).sharding) {
      return set_home(value, actual, result);
    }
    const Sharding layout = settle(wishes_[value], actual);
    const std::string reason =
        actual.partial.empty()
            ? fmt::format("the result of {} is annotated {}", title_of(node), merged(layout))
            : fmt::format("{} {} split over {}", title_of(node),
                          split.find_split(Kind::Lookup) == tir::kNoFactor ? "reduces a dimension"
                                                                           : "reads from a table",
                          join(merged(actual.partial)));
    set_home(value, layout, redistribute(result, type_in(value, layout), {node.location, reason}));
  }

  void place_annotation(const Node& node) {
    const Value value = node.results[0];
    const Sharding layout = settle(wishes_[value], placed_[node.operands[0]].home);
    const auto given = node.attrs.find("reason");
    const std::string reason = given != node.attrs.end()
                                   ? std::get<std::string>(given->second)
                                   : fmt::format("the program asks for {}", merged(layout));
    const size_t old_values = builder_.function().values.size();
    const Value copy = fetch(node.operands[0], layout, {node.location, reason});
    if (copy >= old_values) builder_.set_name(copy, function_.values[value].name);
    set_home(value, layout, copy);
  }

  // Per-device code and collectives that the user wrote get exactly the types that they had.
  void place_manual(const Node& node) {
    const auto as_written = [&](Value value) {
      const Type& type = function_.type_of(value);
      Sharding layout = closed(type.sharding.value_or(Sharding::replicated(mesh_, type.rank())));
      layout.mesh = mesh_;
      return type.with(layout);
    };
    const Cause cause{node.location, fmt::format("{} is written for this layout", node.op->name)};
    std::vector<Value> operands;
    for (const Value value : node.operands) {
      const Type type = as_written(value);
      operands.push_back(redistribute(fetch(value, in_pieces(*type.sharding), cause), type, cause));
    }
    std::vector<Type> types;
    for (const Value value : node.results) types.push_back(as_written(value));
    const std::vector<Value> results = add(node, operands, types);
    for (size_t i = 0; i < results.size(); ++i) {
      set_home(node.results[i], in_pieces(*types[i].sharding), results[i]);
    }
  }

  FunctionPtr propagate_into(Function region, const std::vector<Sharding>& params,
                             const std::vector<Sharding>& results) const {
    for (size_t i = 0; i < params.size(); ++i) {
      region.values[region.params[i].value].type.sharding = merged(params[i]);
    }
    return Propagation(region, module_, mesh_).run(results);
  }

  // A trial of the last region shows where it leaves its results. A loop carries them there.
  void place_control(Node node) {
    std::vector<Sharding> layouts;
    for (const Value value : node.operands) {
      layouts.push_back(placed_[value].home);
      layouts.back().partial.clear();
      layouts.back().reducer = Reducer::Sum;
    }
    const size_t carried = is_loop(*node.op) ? node.results.size() : 0;
    std::vector<Sharding> wishes = layouts;
    for (size_t i = 0; i < carried; ++i) {
      for (Sharding::Dim& dim : wishes[i].dims) dim.open = true;
    }
    const FunctionPtr trial = propagate_into(*node.regions.back(), wishes, {});
    std::vector<Sharding> results;
    std::vector<Type> types;
    for (size_t i = 0; i < node.results.size(); ++i) {
      const Sharding found = in_pieces(*trial->type_of(trial->results[i]).sharding);
      results.push_back(settle(wishes_[node.results[i]], found));
      types.push_back(type_in(node.results[i], results[i]));
      if (i < carried) layouts[i] = results[i];
    }
    for (FunctionPtr& region : node.regions) {
      const bool is_test = node.op == &kWhile && &region == node.regions.data();
      region = propagate_into(*region, layouts,
                              is_test ? std::vector{Sharding::replicated(mesh_, 0)} : results);
    }
    const Cause cause{node.location, fmt::format("{} holds it in this layout", node.op->name)};
    std::vector<Value> operands;
    for (const Value value : node.operands) {
      operands.push_back(fetch(value, layouts[operands.size()], cause));
    }
    const std::vector<Value> made = add(node, operands, types);
    for (size_t i = 0; i < made.size(); ++i) set_home(node.results[i], results[i], made[i]);
  }

  const Function& function_;
  const Module& module_;
  const MeshPtr mesh_;
  const Facts facts_;
  const Bindings sizes_;
  std::vector<tir::FactorRule> rules_;
  std::vector<Sharding> wishes_;
  Builder builder_;
  std::vector<Placed> placed_;
};

FunctionPtr propagate_sharding(const Function& function, const Module& module) {
  const FunctionPtr flat = open_kernels(*inline_calls(function), module);
  return Propagation(*flat, module, mesh_of(*flat, module)).run();
}

const RegisterPass kPropagateSharding{
    sharding_stage("PropagateSharding",
                   "Gives every tensor a layout, and makes each change of layout a redistribute.",
                   {}, propagate_sharding)};

}  // namespace
}  // namespace meshloom::distributed
