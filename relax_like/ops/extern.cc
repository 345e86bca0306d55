#include "relax_like/ops/extern.h"

#include "relax_like/written_rule.h"

namespace meshloom {
namespace {

std::vector<Type> infer(const OpCall& call) {
  std::vector<Type> results = call.results;
  for (Type& type : results) type = type.plain();
  if (!call.has("rule")) {
    if (results.empty()) fail("with no rule, the types of the results must be declared");
    return results;
  }
  const WrittenRule rule(call.attr<std::string>("rule"));
  if (results.empty()) results = rule.results_for(call.operands);
  rule.factors(call.operands, results);
  return results;
}

}  // namespace

const OpDef kCallExtern{
    .name = "call_extern",
    .summary = "Calls a registered function on each device's shards, split as `rule` allows.",
    .arity = kVariadic,
    .attrs = {{"function", AttrKind::String},
              {"rule", AttrKind::String, true},
              {"slots", AttrKind::Ints, true}},
    .infer = infer,
    .rule =
        [](const OpCall& call) {
          if (!call.has("rule")) return unsplit_rule(call);
          return WrittenRule(call.attr<std::string>("rule")).factors(call.operands, call.results);
        },
};

const RegisterOps kRegisterExtern{&kCallExtern};

}  // namespace meshloom
