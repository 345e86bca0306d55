#include "passes/distributed/ruled/shard_code.h"

#include <map>

namespace meshloom::distributed {
namespace {

std::map<std::string, ShardCode>& registry() {
  static std::map<std::string, ShardCode> codes;
  return codes;
}

}  // namespace

std::vector<Value> SplitCall::apply(Builder& builder, const std::vector<Value>& operands) const {
  return builder.add(call.op, operands, call.attrs, {}, {call.regions.begin(), call.regions.end()});
}

RegisterShardCode::RegisterShardCode(const std::string& op, ShardCode code) {
  registry()[op] = code;
}

const ShardCode* shard_code_of(const OpDef& op) {
  const auto found = registry().find(op.name);
  return found == registry().end() ? nullptr : &found->second;
}

}  // namespace meshloom::distributed
