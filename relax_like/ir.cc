#include "relax_like/ir.h"

#include <algorithm>

namespace meshloom {

Type Type::shard() const { return {dtype, sharding ? sharding->shard_shape(shape) : shape, {}}; }

std::string Type::str() const {
  const std::string tensor = fmt::format("{}[{}]", name_of(dtype), join(shape));
  return sharding ? tensor + " on " + sharding->str() : tensor;
}

std::vector<Type> Function::types_of(const std::vector<Value>& list) const {
  std::vector<Type> types;
  types.reserve(list.size());
  for (const Value value : list) types.push_back(type_of(value));
  return types;
}

std::vector<Type> Function::param_types() const {
  std::vector<Type> types;
  types.reserve(params.size());
  for (const Param& param : params) types.push_back(type_of(param.value));
  return types;
}

std::vector<int> Function::producers() const {
  std::vector<int> producer(values.size(), -1);
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const Value result : nodes[i].results) producer[result] = i;
  }
  return producer;
}

std::vector<int> Function::use_counts() const {
  std::vector<int> uses(values.size());
  for (const Node& node : nodes) {
    for (const Value operand : node.operands) ++uses[operand];
  }
  for (const Value result : results) ++uses[result];
  return uses;
}

const Function& Module::entry() const {
  if (functions.empty()) fail("the module has no function");
  const auto found = std::ranges::find(functions, "main", &Function::name);
  return found == functions.end() ? *functions.back() : **found;
}

bool Module::has_run(std::string_view pass) const {
  return std::ranges::find(stages, pass) != stages.end();
}

}  // namespace meshloom
