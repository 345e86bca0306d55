#include "relax_like/stablehlo/converters.h"

#include <map>

#include "core/literal.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/scope.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

std::map<std::string, Converter, std::less<>>& converters() {
  static std::map<std::string, Converter, std::less<>> registry;
  return registry;
}

const Extents* listed(const Operation& op, std::string_view name) {
  const auto found = op.attributes.find(name);
  return found == op.attributes.end() ? nullptr : std::get_if<Extents>(&found->second);
}

}  // namespace

RegisterConverters::RegisterConverters(std::initializer_list<Converter> list) {
  for (const Converter& converter : list) {
    ensure(converters().emplace(converter.op, converter).second, "an op has one converter");
  }
}

const Token& Conversion::attribute(std::string_view name) const {
  const auto found = op.attributes.find(name);
  if (found == op.attributes.end())
    fail("{}: expected the attribute {}, found none", op.name, name);
  return std::get<Token>(found->second);
}

int64_t Conversion::integer(std::string_view name) const {
  if (const Extents* list = listed(op, name); list != nullptr && list->size() == 1)
    return list->front();
  return lexer.read_at(attribute(name), [&] { return parse_integer(lexer); });
}

Extents Conversion::integers(std::string_view name) const {
  if (const Extents* list = listed(op, name)) return *list;
  return lexer.read_at(attribute(name), [&] { return parse_integer_list(lexer); });
}

Token Conversion::enumerator(std::string_view name) const {
  return lexer.read_at(attribute(name), [&] { return parse_enumerator(lexer); });
}

Shape Conversion::known(size_t operand) const {
  std::optional<Shape> elements = scope.elements_of(operands[operand]);
  if (!elements) refuse(fmt::format("a value of operand {} that depends on the data", operand));
  return *std::move(elements);
}

Regions Conversion::regions() const { return scope.regions(op); }

Value Conversion::add(std::string_view name, Attrs attrs) const {
  return builder.add(op_named(name), operands, std::move(attrs))[0];
}

void Conversion::refuse(std::string_view what) const {
  fail("{}: {} is not supported", op.name, what);
}

bool is_supported(std::string_view op) { return op == "func.call" || converters().contains(op); }

std::vector<Value> convert(const Conversion& c) {
  if (c.op.name == "func.call") {
    return c.builder.add(kCall, c.operands,
                         {{"callee", c.scope.functions().callee(c.attribute("callee"))}});
  }
  const auto found = converters().find(c.op.name);
  if (found == converters().end()) fail("expected an op of a function's body, found {}", c.op.name);
  const Converter& converter = found->second;
  if (converter.results != kVariadic && std::ssize(c.results) != converter.results) {
    c.refuse(fmt::format("the form with {} results", c.results.size()));
  }
  if (converter.operands != kVariadic && std::ssize(c.operands) != converter.operands) {
    fail("{}: expected {} operands, found {}", c.op.name, converter.operands, c.operands.size());
  }
  return converter.convert(c).values;
}

Value annotate(Builder& builder, Value value, const std::optional<Sharding>& sharding) {
  if (!sharding) return value;
  return builder.add(kAnnotateSharding, {value}, {}, {builder.type_of(value).with(*sharding)})[0];
}

}  // namespace meshloom::stablehlo
