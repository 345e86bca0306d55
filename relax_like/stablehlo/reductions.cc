// Ops that combine elements with a region.
#include <algorithm>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {
namespace {

// The name of the op, if all that `region` does is apply it to its two arguments.
std::string_view only_op(const Region& region) {
  if (region.arguments.size() != 2 || region.operations.size() != 2) return "";
  const Operation& op = region.operations[0];
  const Operation& last = region.operations[1];
  const std::array arguments{region.arguments[0].name, region.arguments[1].name};
  const bool plain =
      last.is_return() &&
      std::ranges::is_permutation(op.operands, arguments, {}, &ValueName::key, &ValueName::key) &&
      std::ranges::equal(last.operands, op.results, {}, &ValueName::key, &ValueName::key);
  return plain ? std::string_view(op.name) : "";
}

Reducer reducer_of(const Conversion& c) {
  const std::string_view name = c.op.regions.size() == 1 ? only_op(c.op.regions[0]) : "";
  const bool on_bools = c.results[0].dtype == DType::Bool;
  if (name == "stablehlo.maximum" || (on_bools && name == "stablehlo.or")) return Reducer::Max;
  if (name == "stablehlo.minimum" || (on_bools && name == "stablehlo.and")) return Reducer::Min;
  if (name == "stablehlo.add") return on_bools ? Reducer::Max : Reducer::Sum;
  if (name == "stablehlo.multiply") return on_bools ? Reducer::Min : Reducer::Product;
  c.refuse("a body other than one add, multiply, maximum or minimum, or and or or on bools,");
}

bool is_constant(const Builder& builder, Value value, Scalar element) {
  const Node* node = builder.producer(value);
  return node != nullptr && node->op == &kConstant &&
         std::get<Tensor>(node->attrs.at("value")) == Tensor::filled(element);
}

Value reduce(const Conversion& c) {
  const Reducer reducer = reducer_of(c);
  const DType dtype = c.results[0].dtype;
  const Value reduced = c.builder.op(fmt::format("reduce_{}", name_of(reducer)),
                                     {converted(c.builder, c.operands[0], dtype)},
                                     {{"dims", to_shape(c.integers("dimensions"))}});
  const Value init = converted(c.builder, c.operands[1], dtype);
  if (is_constant(c.builder, init, identity_of(reducer, dtype))) return reduced;
  return c.builder.op(tir::info_of(tir::combiner_of(reducer, dtype)).name, {reduced, init});
}

const RegisterConverters kRegister{
    {"stablehlo.reduce", 2, reduce},
};

}  // namespace
}  // namespace meshloom::stablehlo
