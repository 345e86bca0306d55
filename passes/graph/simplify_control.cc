#include "passes/graph/simplify_control.h"

#include <algorithm>

#include "passes/graph/dead_code.h"
#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"

namespace meshloom {
namespace {

// The kernel of a node that makes a value from nothing.
tir::KernelPtr source_kernel(const Function& function, const Node* node) {
  if (node == nullptr || !node->operands.empty() || node->results.size() != 1) return nullptr;
  return kernel_of(OpCall::of(function, *node));
}

// The value of an i32 or i64 scalar, if that is a constant or a size.
std::optional<SymInt> known_integer(const Function& function, const Node* node) {
  const tir::KernelPtr kernel = source_kernel(function, node);
  const tir::Block* block = kernel ? kernel->only_block() : nullptr;
  if (block == nullptr || !block->iters.empty() ||
      (block->value.dtype() != DType::I32 && block->value.dtype() != DType::I64)) {
    return std::nullopt;
  }
  if (const auto* constant = block->value.as<tir::Constant>()) return constant->value.to_int();
  const auto* size = tir::strip_cast(block->value).as<tir::Index>();
  return size != nullptr && !size->value.uses(kRank) ? std::optional(size->value) : std::nullopt;
}

const Node* producer_in(const Function& function, Value value) {
  const auto found = std::ranges::find_if(function.nodes, [&](const Node& node) {
    return std::ranges::count(node.results, value) > 0;
  });
  return found == function.nodes.end() ? nullptr : &*found;
}

size_t param_index(const Function& function, Value value) {
  return std::ranges::find(function.params, value, &Param::value) - function.params.begin();
}

class ControlSimplifier {
 public:
  ControlSimplifier(Builder& builder, const Function& function, const std::vector<int>& uses,
                    const Node& node, const std::vector<Value>& operands)
      : builder_(builder),
        function_(function),
        node_(node),
        operands_(operands),
        simple_(node),
        changes_(operands.size()),
        returned_(node.results.size()),
        taken_(operands.size()) {
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (is_loop(*node.op)) {
        changes_[i] = body().results[i] != body().params[i].value ||
                      function.type_of(node.results[i]) != builder.type_of(operands[i]);
      }
      returned_[i] = uses[node.results[i]] > 0 && (changes_[i] || !is_loop(*node.op));
    }
  }

  std::vector<Value> run() {
    if (const Function* branch = known_branch()) return builder_.splice(*branch, operands_);
    if (const std::optional<SymInt> count = known_count()) {
      simple_.op = &kRepeat;
      simple_.attrs = {{"count", *count}};
      simple_.regions = {node_.regions.back()};
    }
    find_what_is_needed();
    return add_node();
  }

 private:
  const Function& body() const { return *node_.regions.back(); }

  std::optional<SymInt> known_operand(size_t i) const {
    return known_integer(builder_.function(), builder_.producer(operands_[i]));
  }

  std::optional<SymInt> known_in(const Function& region, Value value) const {
    const size_t i = param_index(region, value);
    if (i == operands_.size()) return known_integer(region, producer_in(region, value));
    return changes_[i] ? std::nullopt : known_operand(i);
  }

  const Function* known_branch() const {
    const std::optional<SymInt> index = node_.op == &kCase ? known_operand(0) : std::nullopt;
    const auto is_annotated = [&](Value value) { return function_.type_of(value).sharding; };
    if (!index || !index->is_constant() ||
        std::ranges::any_of(node_.results, [&](Value v) { return is_annotated(v).has_value(); })) {
      return nullptr;
    }
    return node_.regions[std::min<uint64_t>(index->constant(), node_.regions.size() - 1)].get();
  }

  // Recognises `while (i < limit) { ...; i = i + 1 }`.
  std::optional<SymInt> known_count() const {
    if (node_.op != &kWhile) return std::nullopt;
    const Function& condition = *node_.regions[0];
    if (std::ranges::any_of(condition.nodes, has_effects)) return std::nullopt;
    const Node* test = producer_in(condition, condition.results[0]);
    if (test == nullptr || test->op->name != "lt") return std::nullopt;
    const size_t i = param_index(condition, test->operands[0]);
    const Node* step = i < body().results.size() ? producer_in(body(), body().results[i]) : nullptr;
    if (step == nullptr || step->op->name != "add") return std::nullopt;
    const Value counter = body().params[i].value;
    const size_t side = step->operands[0] == counter ? 0 : 1;
    const std::optional<SymInt> first = known_operand(i);
    const std::optional<SymInt> limit = known_in(condition, test->operands[1]);
    const auto is_modest = [](const std::optional<SymInt>& bound) {
      return bound && bound->constant() >= -Symbol::kUnbounded &&
             bound->constant() <= Symbol::kUnbounded;
    };
    if (step->operands[side] != counter ||
        known_in(body(), step->operands[1 - side]) != SymInt(1) || !is_modest(first) ||
        !is_modest(limit)) {
      return std::nullopt;
    }
    return max(*limit - *first, 0);
  }

  // The results that `region` must still give.
  std::vector<Value> results_needed(const Function& region) const {
    if (simple_.op == &kWhile && &region == simple_.regions[0].get()) return region.results;
    std::vector<Value> results;
    for (size_t i = 0; i < returned_.size(); ++i) {
      if (returned_[i]) results.push_back(region.results[i]);
    }
    return results;
  }

  // A carried value that a region reads must be returned too, which may call for more of them.
  void find_what_is_needed() {
    std::vector<bool> before;
    do {
      before = returned_;
      for (const FunctionPtr& region : simple_.regions) {
        const std::vector<bool> live = live_values(*region, results_needed(*region));
        for (size_t i = 0; i < taken_.size(); ++i) {
          taken_[i] = taken_[i] || live[region->params[i].value];
          if (taken_[i] && changes_[i]) returned_[i] = true;
        }
      }
    } while (before != returned_);
  }

  bool moves_inside(size_t i) const {
    return !changes_[i] && !builder_.type_of(operands_[i]).sharding &&
           source_kernel(builder_.function(), builder_.producer(operands_[i])) != nullptr;
  }

  std::vector<size_t> operands_kept() const {
    std::vector<size_t> kept;
    const auto leads = [&](size_t i) {
      return node_.op == &kCase ? i == 0 : changes_[i] && returned_[i];
    };
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (leads(i)) kept.push_back(i);
    }
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!leads(i) && taken_[i] && !moves_inside(i)) kept.push_back(i);
    }
    return kept;
  }

  FunctionPtr narrowed(const Function& region, const std::vector<size_t>& kept) const {
    Builder inner(region.name, region.location);
    std::vector<Value> arguments(operands_.size());
    for (const size_t i : kept) {
      const Function::ValueInfo& info = region.values[region.params[i].value];
      arguments[i] = inner.param(info.name, info.type);
    }
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!taken_[i] || std::ranges::count(kept, i) > 0) continue;
      arguments[i] = inner.copy(builder_.function(), *builder_.producer(operands_[i]), {})[0];
    }
    Function needed = region;
    needed.results = results_needed(region);
    return drop_dead_code(*inner.finish(inner.splice(*drop_dead_code(needed), arguments)));
  }

  std::vector<Value> add_node() {
    const std::vector<size_t> kept = operands_kept();
    std::vector<Value> operands;
    for (const size_t i : kept) operands.push_back(operands_[i]);
    std::vector<FunctionPtr> regions;
    for (const FunctionPtr& region : simple_.regions) regions.push_back(narrowed(*region, kept));
    std::vector<Type> types;
    for (size_t i = 0; i < returned_.size(); ++i) {
      if (returned_[i]) types.push_back(function_.type_of(node_.results[i]));
    }
    simple_.attrs.erase("slots");
    const std::vector<Value> made =
        builder_.add(*simple_.op, operands, simple_.attrs, types, regions);

    // What a loop does not change is its operand. A result that nothing uses may be anything.
    std::vector<Value> results;
    for (size_t i = 0, next = 0; i < returned_.size(); ++i) {
      results.push_back(returned_[i] ? made[next++] : operands_[is_loop(*node_.op) ? i : 0]);
    }
    return results;
  }

  Builder& builder_;
  const Function& function_;
  const Node& node_;
  const std::vector<Value>& operands_;  // in the builder
  Node simple_;                         // the op, attributes and regions of what replaces the node
  std::vector<bool> changes_;           // by operand: from one step of a loop to the next
  std::vector<bool> returned_;          // by result
  std::vector<bool> taken_;             // by operand: some region reads it
};

}  // namespace

FunctionPtr simplify_control(const Function& function) {
  const std::vector<int> uses = function.use_counts();
  return rewrite(
      function,
      [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
        if (!is_control_flow(*node.op)) return std::nullopt;
        return ControlSimplifier(builder, function, uses, node, operands).run();
      });
}

}  // namespace meshloom
