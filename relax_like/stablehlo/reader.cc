#include "relax_like/stablehlo/reader.h"

#include <algorithm>
#include <map>

#include "relax_like/stablehlo/converters.h"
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

class FuncReader {
 public:
  FuncReader(Lexer& lexer, Shardy& shardy, FunctionTable& functions, const Func& func)
      : lexer_(lexer),
        shardy_(shardy),
        functions_(functions),
        func_(func),
        builder_(func.name.value(), func.name.location) {}

  FunctionPtr read() {
    for (const Argument& argument : func_.body.arguments) parameter(argument);
    const std::vector<Operation>& ops = func_.body.operations;
    const auto last = std::ranges::find_if(ops, &Operation::is_return);
    if (ops.end() - last != 1) {
      fail_at(func_.name.location, "expected {} to end with its only return, found {}", func_.name,
              last == ops.end() ? "none" : "ops after it");
    }
    for (auto op = ops.begin(); op != last; ++op) located_at(op->location, [&] { operation(*op); });
    return located_at(last->location, [&] { return finish(*last); });
  }

 private:
  void parameter(const Argument& argument) {
    const Location& where = argument.name.token.location;
    Type type = type_at(argument.type);
    type.sharding = sharding_of(argument);
    if (type.sharding) located_at(where, [&] { type.sharding->check(type.rank()); });
    builder_.set_location(where);
    const std::string name = fmt::format("arg{}", builder_.function().params.size());
    define(argument.name, builder_.param(name, std::move(type), is_donated(argument)));
  }

  void operation(const Operation& op) {
    std::vector<Type> types;
    for (const Token& type : op.result_types) types.push_back(type_at(type));
    builder_.set_location(op.location);
    std::vector<Value> results =
        convert({op, operands_of(op), types, builder_, lexer_, shardy_, functions_});
    check_types(op, results, types);
    if (const Token* start = find_token(op.attributes, "sdy.sharding")) {
      const auto shardings = shardy_.shardings(*start);
      if (shardings.size() != results.size()) {
        fail_at(start->location, "expected a sharding for each of {} results, found {}",
                results.size(), shardings.size());
      }
      for (size_t i = 0; i < results.size(); ++i)
        results[i] = annotate(builder_, results[i], shardings[i]);
    }
    for (size_t i = 0; i < op.results.size(); ++i) define(op.results[i], results[i]);
  }

  FunctionPtr finish(const Operation& op) {
    std::vector<Value> results = operands_of(op);
    std::vector<Type> types;
    for (const Argument& result : func_.results) types.push_back(type_at(result.type));
    check_types(op, results, types);
    builder_.set_location(op.location);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = annotate(builder_, results[i], sharding_of(func_.results[i]));
    return builder_.finish(std::move(results));
  }

  void check_types(const Operation& op, const std::vector<Value>& values,
                   const std::vector<Type>& declared) const {
    std::vector<Type> found;
    for (const Value value : values) found.push_back(builder_.type_of(value).plain());
    if (found != declared) {
      fail("{}: expected the declared result type ({}), found ({})", op.name, join(declared),
           join(found));
    }
  }

  Type type_at(const Token& start) {
    return lexer_.read_at(start, [&] { return parse_tensor_type(lexer_); });
  }

  std::optional<Sharding> sharding_of(const Argument& argument) {
    const Token* start = find_token(argument.attributes, "sdy.sharding");
    return start != nullptr ? shardy_.sharding(*start) : std::nullopt;
  }

  void define(const ValueName& name, Value value) {
    if (!values_.emplace(name.key(), value).second) {
      fail_at(name.token.location, "expected a new name, found {}, which is already defined",
              name.token);
    }
  }

  std::vector<Value> operands_of(const Operation& op) const {
    std::vector<Value> operands;
    for (const ValueName& name : op.operands) {
      const auto found = values_.find(name.key());
      if (found == values_.end()) {
        fail_at(name.token.location, "expected a value defined earlier, found {}{}", name.token,
                name.index == 0 ? "" : fmt::format("#{}", name.index));
      }
      operands.push_back(found->second);
    }
    return operands;
  }

  Lexer& lexer_;
  Shardy& shardy_;
  FunctionTable& functions_;
  const Func& func_;
  Builder builder_;
  std::map<std::pair<std::string_view, int64_t>, Value> values_;
};

}  // namespace

bool begins_with(const Token& first) {
  return first.kind == Token::Kind::String || first.text == "#" || first.text == "!" ||
         first.text == "module" || first.text == "builtin.module" || first.text == "func.func" ||
         first.text == "sdy.mesh";
}

Module read(Lexer& lexer) {
  const Program program = parse_program(lexer, is_supported);
  Shardy shardy(lexer, program.meshes);
  FunctionTable functions;
  for (const Func& func : program.funcs) {
    functions.declare(func.name, [&] { return FuncReader(lexer, shardy, functions, func).read(); });
  }
  Module module{.functions = functions.build_all()};
  module.meshes = shardy.meshes();
  return module;
}

}  // namespace meshloom::stablehlo
