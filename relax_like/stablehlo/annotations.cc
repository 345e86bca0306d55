// Ops that say where or when a value is computed, and leave it as it is.
#include "relax_like/ops/distributed.h"
#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

Value sharding_constraint(const Conversion& c) {
  return annotate(c.builder, c.operands[0],
                  c.scope.context().shardy.sharding(c.attribute("sharding")));
}

Value reshard(const Conversion& c) {
  const std::optional<Sharding> sharding =
      c.scope.context().shardy.sharding(c.attribute("sharding"));
  if (!sharding) return c.operands[0];
  return c.builder.add(kRedistribute, c.operands, {}, {c.operand_type(0).with(*sharding)})[0];
}

Results unchanged(const Conversion& c) { return c.operands; }

Results nothing(const Conversion&) { return std::vector<Value>(); }

const RegisterConverters kRegister{
    {"@LayoutConstraint", 1, unchanged},
    {"@Sharding", 1, unchanged},
    {"@annotate_device_placement", 1, unchanged},
    {"sdy.propagation_barrier", 1, unchanged},
    {"sdy.sharding_group", 1, nothing, 0},
    {"stablehlo.optimization_barrier", kVariadic, unchanged, kVariadic},
    {"sdy.reshard", 1, reshard},
    {"sdy.sharding_constraint", 1, sharding_constraint},
};

}  // namespace
}  // namespace meshloom::stablehlo
