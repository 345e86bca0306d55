// Ops that say where a value lies, and leave it as it is.
#include "relax_like/ops/distributed.h"
#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

Value sharding_constraint(const Conversion& c) {
  return annotate(c.builder, c.operands[0], c.scope.shardy().sharding(c.attribute("sharding")));
}

Value reshard(const Conversion& c) {
  const std::optional<Sharding> sharding = c.scope.shardy().sharding(c.attribute("sharding"));
  if (!sharding) return c.operands[0];
  return c.builder.add(kRedistribute, c.operands, {}, {c.operand_type(0).with(*sharding)})[0];
}

const RegisterConverters kRegister{
    {"sdy.reshard", 1, reshard},
    {"sdy.sharding_constraint", 1, sharding_constraint},
};

}  // namespace
}  // namespace meshloom::stablehlo
