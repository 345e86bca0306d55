#include "passes/graph/mutate.h"

#include "passes/graph/dead_code.h"
#include "relax_like/ops/distributed.h"

namespace meshloom {
namespace {

// `value` in the place of a result of `node` that had the type `old`. The values from `first_new`
// on were made for the purpose, so a layout on one of them is meant.
Value conformed(const Visit& visit, const Module& module, const Type& old, Value value,
                Value first_new) {
  const Type type = visit.builder.type_of(value);
  if (type.plain() != old.plain()) {
    fail("the result is {}, but its replacement is {}", old.plain(), type.plain());
  }
  if (type == old) return value;
  if (module.has_run("PropagateSharding")) {
    fail(
        "the result is {}, but its replacement is {}; rewrite before PropagateSharding, or "
        "declare the type of each new op",
        old, type);
  }
  const bool is_overruled =
      is_layout_change(*visit.node.op) || (value >= first_new && type.sharding);
  if (!old.sharding || is_overruled) return value;
  return visit.builder.add(kAnnotateSharding, {value}, {}, {old})[0];
}

void conform(const Visit& visit, const Module& module, std::vector<Value>& values,
             Value first_new) {
  const std::vector<Type> old = visit.function->types_of(visit.node.results);
  if (values.size() != old.size()) {
    fail("it has {} results, but its replacement has {}", old.size(), values.size());
  }
  for (size_t i = 0; i < old.size(); ++i) {
    values[i] = conformed(visit, module, old[i], values[i], first_new);
  }
}

}  // namespace

FunctionPtr mutate(const FunctionPtr& function, const Module& module,
                   const std::function<Replacement(const Visit&)>& visitor) {
  std::vector<Value> counterparts(function->values.size(), -1);
  for (int i = 0; i < std::ssize(function->params); ++i) {
    counterparts[function->params[i].value] = i;
  }
  const auto record = [&](const Node& node, const std::vector<Value>& values) {
    for (size_t i = 0; i < values.size(); ++i) counterparts[node.results[i]] = values[i];
  };
  bool changed = false;
  const auto rebuild = [&](Builder& builder, const Node& node, const std::vector<Value>& operands) {
    Node inside_done = node;
    for (FunctionPtr& region : inside_done.regions) region = mutate(region, module, visitor);
    changed |= inside_done.regions != node.regions;
    const std::vector<Value> copied = builder.copy(*function, inside_done, operands);
    record(node, copied);

    const Visit visit{function, node, builder, counterparts};
    const auto first_new = static_cast<Value>(builder.function().values.size());
    std::vector<Value> values = visitor(visit).value_or(copied);
    if (values == copied) return values;
    builder.set_location(node.location);
    located_at(node.location,
               [&] { in_op(*node.op, [&] { conform(visit, module, values, first_new); }); });
    record(node, values);
    changed = true;
    return values;
  };
  const FunctionPtr rebuilt = rewrite(*function, rebuild);
  return changed ? drop_dead_code(*rebuilt) : function;
}

}  // namespace meshloom
