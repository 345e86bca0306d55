// Ops that say where or when a value is computed, and leave it as it is.
#include <map>

#include "relax_like/ops/distributed.h"
#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

Shardy& shardy_of(const Conversion& c) { return c.scope.context().shardy; }

Value data_flow_edge(const Conversion& c) {
  if (!c.has("sharding")) return c.operands[0];
  return annotate(c.builder, c.operands[0], shardy_of(c).sharding(c.attribute("sharding")));
}

// In partly manual code, JAX follows most ops with one that asks for nothing. As an annotation it
// would still end a pending sum.
Value sharding_constraint(const Conversion& c) {
  const std::optional<Sharding> sharding = shardy_of(c).sharding(c.attribute("sharding"));
  if (!sharding || sharding == shardy_of(c).open(c.operand_type(0).rank())) return c.operands[0];
  const Value value = annotate(c.builder, c.operands[0], sharding);
  c.scope.bind_if_unused(value);
  return value;
}

// An annotation that asks for no layout. There is none where no layout is left to choose.
std::optional<Value> mark(const Conversion& c, Attrs attrs) {
  const Type type = c.operand_type(0);
  const std::optional<Sharding> open = shardy_of(c).open(type.rank());
  if (!open) return std::nullopt;
  return c.builder.add(kAnnotateSharding, c.operands, std::move(attrs), {type.with(*open)})[0];
}

Results sharding_group(const Conversion& c) {
  const int64_t id = c.integer("group_id");
  if (id < 0) c.refuse("a negative group_id");
  if (const auto member = mark(c, {{"group", SymInt(id)}})) c.scope.bind_if_unused(*member);
  return std::vector<Value>();
}

Value propagation_barrier(const Conversion& c) {
  static const std::map<std::string_view, std::string> kFlows = {
      {"NONE", "none"}, {"FORWARD", "forward"}, {"BACKWARD", "backward"},
      {"0", "none"},    {"1", "forward"},       {"2", "backward"}};
  const Token& direction = c.attribute("allowed_direction");
  const auto flow = kFlows.find(direction.text);
  if (flow == kFlows.end()) {
    fail_at(direction.location, "expected FORWARD, BACKWARD or NONE, found {}", direction);
  }
  return mark(c, {{"flow", flow->second}}).value_or(c.operands[0]);
}

// An op that changes the layout to that of an attribute. The partitioner finds the way there.
Converter move(const char* op, const char* attribute = "out_sharding") {
  return {op, 1, [attribute](const Conversion& c) {
            const std::optional<Sharding> sharding = shardy_of(c).sharding(c.attribute(attribute));
            if (!sharding) return c.operands[0];
            const Type type = c.operand_type(0).with(*sharding);
            return c.builder.add(kRedistribute, c.operands, {}, {type})[0];
          }};
}

Results constant(const Conversion& c) {
  return c.as({.name = "stablehlo.constant", .attributes = c.op.attributes}, 0);
}

Results unchanged(const Conversion& c) { return c.operands; }

const RegisterConverters kRegister{
    {"@LayoutConstraint", 1, unchanged},
    {"@Sharding", 1, unchanged},
    {"@annotate_device_placement", 1, unchanged},
    {"sdy.constant", 0, constant},
    {"sdy.data_flow_edge", 1, data_flow_edge},
    {"sdy.propagation_barrier", 1, propagation_barrier},
    {"sdy.sharding_constraint", 1, sharding_constraint},
    {"sdy.sharding_group", 1, sharding_group, 0},
    {"stablehlo.optimization_barrier", kVariadic, unchanged, kVariadic},
    move("sdy.all_gather"),
    move("sdy.all_reduce"),
    move("sdy.all_slice"),
    move("sdy.all_to_all"),
    move("sdy.collective_permute"),
    move("sdy.reduce_scatter"),
    move("sdy.replicated_to_unreduced"),
    move("sdy.reshard", "sharding"),
    move("sdy.sharded_to_unreduced"),
};

}  // namespace
}  // namespace meshloom::stablehlo
