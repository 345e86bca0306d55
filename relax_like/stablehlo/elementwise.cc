// Ops that work on each element alone.
#include <map>

#include "relax_like/ops/compose.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {
namespace {

Converter elementwise(const char* op, int operands, const char* name,
                      const char* on_bools = nullptr) {
  return {
      op, operands, [=](const Conversion& c) {
        return c.add(on_bools != nullptr && c.results[0].dtype == DType::Bool ? on_bools : name);
      }};
}

Value compare(const Conversion& c) {
  static const std::map<std::string_view, std::string_view> kOps = {
      {"EQ", "eq"}, {"NE", "ne"}, {"LT", "lt"}, {"LE", "le"}, {"GT", "gt"}, {"GE", "ge"}};
  if (c.has("compare_type") && c.enumerator("compare_type").text == "TOTALORDER") {
    c.refuse("the comparison type TOTALORDER");
  }
  const Token direction = c.enumerator("comparison_direction");
  const auto found = kOps.find(direction.text);
  if (found == kOps.end()) {
    fail_at(direction.location, "expected EQ, NE, LT, LE, GT or GE, found {}", direction);
  }
  return c.add(found->second);
}

// The condition of a select and the bounds of a clamp may be scalars.
Value select(const Conversion& c) { return c.builder.op("select", c.operands); }

Value clamp(const Conversion& c) {
  return c.builder.op("min", {c.builder.op("max", {c.operands[1], c.operands[0]}), c.operands[2]});
}

Value square(const Conversion& c) { return c.builder.op("mul", {c.operands[0], c.operands[0]}); }

Value logistic(const Conversion& c) {
  Builder& b = c.builder;
  const Value one = b.scalar(c.results[0].dtype, 1);
  return b.op("div", {one, b.op("add", {one, b.op("exp", {b.op("neg", c.operands)})})});
}

Value is_finite(const Conversion& c) {
  Builder& b = c.builder;
  const Value infinity =
      b.constant(Tensor::filled(Scalar::highest(b.type_of(c.operands[0]).dtype)));
  return b.op("lt", {b.op("abs", c.operands), infinity});
}

Value convert_elements(const Conversion& c) {
  return converted(c.builder, c.operands[0], c.results[0].dtype);
}

const RegisterConverters kRegister{
    elementwise("chlo.erf", 1, "erf"),
    {"chlo.square", 1, square},
    elementwise("stablehlo.abs", 1, "abs"),
    elementwise("stablehlo.add", 2, "add", "or"),
    elementwise("stablehlo.and", 2, "and"),
    elementwise("stablehlo.ceil", 1, "ceil"),
    {"stablehlo.clamp", 3, clamp},
    {"stablehlo.compare", 2, compare},
    {"stablehlo.convert", 1, convert_elements},
    elementwise("stablehlo.cosine", 1, "cos"),
    elementwise("stablehlo.divide", 2, "div"),
    elementwise("stablehlo.exponential", 1, "exp"),
    elementwise("stablehlo.floor", 1, "floor"),
    {"stablehlo.is_finite", 1, is_finite},
    elementwise("stablehlo.log", 1, "log"),
    {"stablehlo.logistic", 1, logistic},
    elementwise("stablehlo.maximum", 2, "max", "or"),
    elementwise("stablehlo.minimum", 2, "min", "and"),
    elementwise("stablehlo.multiply", 2, "mul", "and"),
    elementwise("stablehlo.negate", 1, "neg"),
    elementwise("stablehlo.not", 1, "not"),
    elementwise("stablehlo.or", 2, "or"),
    elementwise("stablehlo.power", 2, "pow"),
    elementwise("stablehlo.remainder", 2, "rem"),
    elementwise("stablehlo.rsqrt", 1, "rsqrt"),
    {"stablehlo.select", 3, select},
    elementwise("stablehlo.sine", 1, "sin"),
    elementwise("stablehlo.sqrt", 1, "sqrt"),
    elementwise("stablehlo.subtract", 2, "sub"),
    elementwise("stablehlo.tanh", 1, "tanh"),
    elementwise("stablehlo.xor", 2, "xor"),
};

}  // namespace
}  // namespace meshloom::stablehlo
