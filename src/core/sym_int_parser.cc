#include "core/sym_int_parser.h"

#include <algorithm>
#include <map>

#include "core/literal.h"

namespace meshloom {
namespace {

using BinaryFunction = SymInt (*)(const SymInt&, const SymInt&);

const std::map<std::string_view, BinaryFunction>& binary_functions() {
  static const std::map<std::string_view, BinaryFunction> kFunctions = {
      {"floordiv", floordiv}, {"ceildiv", ceildiv}, {"mod", mod}, {"min", min}, {"max", max}};
  return kFunctions;
}

SymInt call_pick(const std::vector<SymInt>& args) {
  if (args.size() < 2 ||
      !std::all_of(args.begin() + 1, args.end(), std::mem_fn(&SymInt::is_constant))) {
    fail("pick: expected a position and constant entries, found ({})", join(args));
  }
  return pick(args[0], evaluate(Shape(args.begin() + 1, args.end()), {}));
}

SymInt parse_factor(Lexer& lexer, const NameCheck& check) {
  const Lexer::Nesting nesting(lexer);
  if (lexer.at(Token::Kind::Number)) return parse_integer(lexer);
  if (lexer.accept("-")) return -parse_factor(lexer, check);
  if (lexer.accept("(")) {
    SymInt inner = parse_sym_int(lexer, check);
    lexer.expect(")");
    return inner;
  }
  const Token name = lexer.at(Token::Kind::Local)
                         ? lexer.next()
                         : lexer.expect(Token::Kind::Word, "an integer or a symbol");
  if (is_index_function(name.text) && lexer.at("(")) {
    std::vector<SymInt> args;
    lexer.list("(", ")", [&] { args.push_back(parse_sym_int(lexer, check)); });
    return call_index_function(name, args);
  }
  check(name);
  return SymInt::symbol(std::string(name.text));
}

SymInt parse_product(Lexer& lexer, const NameCheck& check) {
  SymInt product = parse_factor(lexer, check);
  while (lexer.accept("*")) product = product * parse_factor(lexer, check);
  if (lexer.at("/")) lexer.expected("floordiv(a, b) or ceildiv(a, b) for a division");
  return product;
}

}  // namespace

SymInt parse_sym_int(Lexer& lexer, const NameCheck& check) {
  const Location start = lexer.peek().location;
  return located_at(start, [&] {
    SymInt sum = parse_product(lexer, check);
    while (lexer.at("+") || lexer.at("-")) {
      const bool subtract = lexer.next().text == "-";
      const SymInt term = parse_product(lexer, check);
      sum = subtract ? sum - term : sum + term;
    }
    return sum;
  });
}

Shape parse_shape(Lexer& lexer, const NameCheck& check) {
  Shape shape;
  lexer.list("[", "]", [&] { shape.push_back(parse_sym_int(lexer, check)); });
  return shape;
}

bool is_index_function(std::string_view name) {
  return name == "pick" || binary_functions().contains(name);
}

SymInt call_index_function(const Token& name, const std::vector<SymInt>& args) {
  return located_at(name.location, [&] {
    if (name.text == "pick") return call_pick(args);
    if (args.size() != 2) fail("{}: expected 2 arguments, found {}", name.text, args.size());
    return binary_functions().at(name.text)(args[0], args[1]);
  });
}

}  // namespace meshloom
