#include "passes/graph/inline_calls.h"

#include <map>

#include "relax_like/builder.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

// Calls that double at each level would otherwise exhaust memory.
constexpr size_t kMaxNodes = 10'000'000;

using Inlined = std::map<const Function*, FunctionPtr>;

std::vector<Value> annotated(Builder& builder, std::vector<Value> values,
                             const std::vector<Type>& types) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (types[i].sharding && builder.type_of(values[i]) != types[i]) {
      values[i] = builder.add(kAnnotateSharding, {values[i]}, {}, {types[i]})[0];
    }
  }
  return values;
}

FunctionPtr inline_into(const Function& function, Inlined& inlined) {
  const auto inline_node = [&](Builder& builder, Node node,
                               const std::vector<Value>& operands) -> Replacement {
    if (node.op != &kCall) {
      for (FunctionPtr& region : node.regions) region = inline_into(*region, inlined);
      return builder.copy(function, node, operands);
    }
    const FunctionPtr callee =
        inline_into(*std::get<FunctionPtr>(node.attrs.at("callee")), inlined);
    if (builder.function().nodes.size() + callee->nodes.size() > kMaxNodes) {
      fail_at(node.location, "the program has over {} ops once calls are inlined", kMaxNodes);
    }
    const std::vector<Value> arguments = annotated(builder, operands, callee->param_types());
    return annotated(builder, builder.splice(*callee, arguments), function.types_of(node.results));
  };
  FunctionPtr& done = inlined[&function];
  if (!done) done = rewrite(function, inline_node);
  return done;
}

}  // namespace

FunctionPtr inline_calls(const Function& function) {
  Inlined inlined;
  return inline_into(function, inlined);
}

}  // namespace meshloom
