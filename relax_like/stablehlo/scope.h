// Reads one function or region, and knows what its names stand for.
#pragma once

#include <map>
#include <optional>

#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/shardy.h"
#include "relax_like/text/function_table.h"

namespace meshloom::stablehlo {

struct Context {
  Lexer& lexer;
  Shardy& shardy;
  FunctionTable& functions;
};

class Scope {
 public:
  static FunctionPtr read(Context context, const Func& func);

  Regions regions(const Operation& op);
  std::optional<Shape> elements_of(Value value) const;
  Shardy& shardy() const { return context_.shardy; }
  FunctionTable& functions() const { return context_.functions; }

 private:
  Scope(Context context, std::string name, const Location& where)
      : context_(context), builder_(std::move(name), where) {}

  const Operation& body(const Region& region, const Location& where);  // returns its last op
  void parameter(const Argument& argument);
  void operation(const Operation& op);
  FunctionPtr finish(const Operation& op, const Func& func);
  void check_types(const Operation& op, const std::vector<Value>& values,
                   const std::vector<Type>& declared) const;
  Type type_at(const Token& start);
  std::optional<Sharding> sharding_of(const Argument& argument);

  void define(const ValueName& name, Value value);
  Value value_of(const ValueName& name);
  std::vector<Value> operands_of(const Operation& op);
  Value capture(Value value);
  void take_captures();

  Context context_;
  Builder builder_;
  std::map<std::pair<std::string_view, int64_t>, Value> values_;
  Scope* outer_ = nullptr;
  std::vector<Value>* captures_ = nullptr;  // of the outer scope, shared by an op's regions
  std::vector<Value> captured_;             // the parameters that stand for them
};

}  // namespace meshloom::stablehlo
