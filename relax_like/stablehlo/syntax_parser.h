// The parser behind syntax.h. MLIR's own grammar is in syntax.cc, and the forms that the dialects
// add are in pretty_forms.cc.
#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "relax_like/stablehlo/sources.h"

namespace meshloom::stablehlo {

class SyntaxParser {
 public:
  SyntaxParser(Lexer& lexer, bool (*is_supported)(std::string_view))
      : lexer_(lexer), is_supported_(is_supported) {}

  Program program();
  void dictionary(Attributes& attributes);  // if there is one

 private:
  void alias();
  void declare(Program& program);
  void pretty_module(Program& program);
  Func pretty_func();
  void declare_generic(Operation op, Program& program);
  Func generic_func(Operation op);

  std::string current_name(const Token& op) const;
  Operation operation();
  void generic_form(Operation& op);
  void name_results(Operation& op, const std::vector<std::pair<Token, int64_t>>& groups);
  Region region();
  Argument argument();
  ValueName operand();
  void operand_list(Operation& op);
  std::vector<Token> function_type();  // the result types
  std::vector<Token> type_list();      // one type, or any number in parentheses

  void entry(Attributes& attributes);
  void record(const Token& name, Attributes& attributes);
  Token term();  // skips a type or an attribute's value, and returns where it began
  void nested_terms();
  Token skip_location();

  void pretty_form(Operation& op);
  void pretty_types(Operation& op);
  void pretty_items(Operation& op);
  void pretty_keyword(Operation& op);
  void pretty_constant(Operation& op);
  void pretty_slice(Operation& op);
  void pretty_reduce(Operation& op);
  void pretty_while(Operation& op);
  void pretty_convolution(Operation& op);
  void pretty_top_k(Operation& op);
  void pretty_barrier(Operation& op);
  void pretty_computation(Operation& op);
  void pretty_shardy(Operation& op);
  void skip_pretty_form(Operation& op);
  bool at_operation() const;
  bool at_region() const;
  void pretty_precision(Operation& op);
  void convolution_layout(Attributes& attributes);

  Lexer& lexer_;
  bool (*is_supported_)(std::string_view);
  Aliases aliases_;
  std::set<std::string> mentioned_;
};

}  // namespace meshloom::stablehlo
