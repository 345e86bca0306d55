#include "relax_like/stablehlo/scope.h"

#include <algorithm>

#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

const Token* find_token(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  return found == attributes.end() ? nullptr : std::get_if<Token>(&found->second);
}

bool is_donated(const Argument& argument) {
  const Token* donor = find_token(argument.attributes, "jax.buffer_donor");
  return argument.attributes.contains("tf.aliasing_output") ||
         (donor != nullptr && donor->text != "false");
}

bool is_constant(const Builder& builder, Value value) {
  const Node* node = builder.producer(value);
  if (node != nullptr && node->op->name == "broadcast") node = builder.producer(node->operands[0]);
  return node != nullptr && node->op == &kConstant;
}

}  // namespace

FunctionPtr Scope::read(Context context, const Func& func) {
  Scope scope(context, func.name.value(), func.name.location);
  const Operation& last = scope.body(func.body, func.name.location);
  return located_at(last.location, [&] { return scope.finish(last, func); });
}

const Operation& Scope::body(const Region& region, const Location& where) {
  for (const Argument& argument : region.arguments) parameter(argument);
  const std::vector<Operation>& ops = region.operations;
  const auto last = std::ranges::find_if(ops, &Operation::is_return);
  if (ops.end() - last != 1) {
    fail_at(where, "expected @{} to end with its only return, found {}", builder_.function().name,
            last == ops.end() ? "none" : "ops after it");
  }
  for (auto op = ops.begin(); op != last; ++op) located_at(op->location, [&] { operation(*op); });
  return *last;
}

Regions Scope::regions(const Operation& op) {
  Regions regions;
  std::vector<std::pair<Scope, std::vector<Value>>> read;
  for (const Region& region : op.regions) {
    Scope inner(context_, "", op.location);
    inner.outer_ = this;
    inner.captures_ = &regions.captures;
    std::vector<Value> results = inner.operands_of(inner.body(region, op.location));
    read.emplace_back(std::move(inner), std::move(results));
  }
  for (auto& [inner, results] : read) {
    inner.take_captures();
    regions.functions.push_back(inner.builder_.finish(results));
  }
  return regions;
}

void Scope::take_captures() {
  while (captured_.size() < captures_->size()) {
    captured_.push_back(
        builder_.param("", outer_->builder_.type_of((*captures_)[captured_.size()]).plain()));
  }
}

Value Scope::capture(Value value) {
  const Builder& source = outer_->builder_;
  if (is_constant(source, value)) {
    const Node& node = *source.producer(value);
    std::vector<Value> operands;
    for (const Value operand : node.operands) operands.push_back(capture(operand));
    return builder_.add(*node.op, operands, node.attrs)[0];
  }
  const auto index = std::ranges::find(*captures_, value) - captures_->begin();
  if (index == std::ssize(*captures_)) captures_->push_back(value);
  take_captures();
  return captured_[index];
}

Value Scope::value_of(const ValueName& name) {
  if (const auto found = values_.find(name.key()); found != values_.end()) return found->second;
  if (outer_ == nullptr) {
    fail_at(name.token.location, "expected a value defined earlier, found {}{}", name.token,
            name.index == 0 ? "" : fmt::format("#{}", name.index));
  }
  return values_[name.key()] = capture(outer_->value_of(name));
}

std::vector<Value> Scope::operands_of(const Operation& op) {
  std::vector<Value> operands;
  for (const ValueName& name : op.operands) operands.push_back(value_of(name));
  return operands;
}

std::optional<Shape> Scope::elements_of(Value value) const {
  if (!is_constant(builder_, value)) return std::nullopt;
  const Node* node = builder_.producer(value);
  if (node->op != &kConstant) node = builder_.producer(node->operands[0]);
  const auto& tensor = std::get<Tensor>(node->attrs.at("value"));
  Shape elements(product(builder_.type_of(value).shape).constant());
  for (int64_t i = 0; i < std::ssize(elements); ++i)
    elements[i] = tensor.at(i % tensor.size()).to_int();
  return elements;
}

void Scope::parameter(const Argument& argument) {
  const Location& where = argument.name.token.location;
  Type type = type_at(argument.type);
  type.sharding = sharding_of(argument);
  if (type.sharding) located_at(where, [&] { type.sharding->check(type.rank()); });
  builder_.set_location(where);
  const std::string name = fmt::format("arg{}", builder_.function().params.size());
  define(argument.name, builder_.param(name, std::move(type), is_donated(argument)));
}

void Scope::operation(const Operation& op) {
  std::vector<Type> types;
  for (const Token& type : op.result_types) types.push_back(type_at(type));
  builder_.set_location(op.location);
  std::vector<Value> results =
      convert({op, operands_of(op), types, builder_, context_.lexer, *this});
  check_types(op, results, types);
  if (const Token* start = find_token(op.attributes, "sdy.sharding")) {
    const auto shardings = context_.shardy.shardings(*start);
    if (shardings.size() != results.size()) {
      fail_at(start->location, "expected a sharding for each of {} results, found {}",
              results.size(), shardings.size());
    }
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = annotate(builder_, results[i], shardings[i]);
  }
  for (size_t i = 0; i < op.results.size(); ++i) define(op.results[i], results[i]);
}

FunctionPtr Scope::finish(const Operation& op, const Func& func) {
  std::vector<Value> results = operands_of(op);
  std::vector<Type> types;
  for (const Argument& result : func.results) types.push_back(type_at(result.type));
  check_types(op, results, types);
  builder_.set_location(op.location);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = annotate(builder_, results[i], sharding_of(func.results[i]));
  return builder_.finish(std::move(results));
}

void Scope::check_types(const Operation& op, const std::vector<Value>& values,
                        const std::vector<Type>& declared) const {
  std::vector<Type> found;
  for (const Value value : values) found.push_back(builder_.type_of(value).plain());
  if (found != declared) {
    fail("{}: expected the declared result type ({}), found ({})", op.name, join(declared),
         join(found));
  }
}

Type Scope::type_at(const Token& start) {
  return context_.lexer.read_at(start, [&] { return parse_tensor_type(context_.lexer); });
}

std::optional<Sharding> Scope::sharding_of(const Argument& argument) {
  const Token* start = find_token(argument.attributes, "sdy.sharding");
  return start != nullptr ? context_.shardy.sharding(*start) : std::nullopt;
}

void Scope::define(const ValueName& name, Value value) {
  if (!values_.emplace(name.key(), value).second) {
    fail_at(name.token.location, "expected a new name, found {}, which is already defined",
            name.token);
  }
}

}  // namespace meshloom::stablehlo
