// MLIR text as records that do not show which form an op was written in.
//
// A type or an attribute is kept as the token where it begins, and read by values.h if a converter
// asks for it. So one that nobody asks for may be anything with balanced brackets.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/lexer.h"
#include "core/tensor.h"

namespace meshloom::stablehlo {

// By their names in the generic form. The fields of a structure, such as #stablehlo.dot<...>, are
// attributes of their own. Integers stand where the pretty form has no list to point at.
using Attributes = std::map<std::string, std::variant<Token, Extents>, std::less<>>;

// `%name#index`
struct ValueName {
  Token token;
  int64_t index = 0;

  std::pair<std::string_view, int64_t> key() const { return {token.text, index}; }
};

// A parameter of a function or a region, or a result of a function, which has no name.
struct Argument {
  ValueName name;
  Token type;
  Attributes attributes;
};

struct Region;

struct Operation {
  std::string name;  // with its dialect
  Location location;
  std::vector<ValueName> results;
  std::vector<ValueName> operands;
  Attributes attributes;
  std::vector<Region> regions;
  std::vector<Token> result_types;

  bool is_return() const { return name == "func.return" || name == "stablehlo.return"; }
};

struct Region {
  std::vector<Argument> arguments;
  std::vector<Operation> operations;
};

struct Func {
  Token name;
  Region body;
  std::vector<Argument> results;
};

struct NamedMesh {
  Token name;
  Token value;
};

struct Program {
  std::vector<NamedMesh> meshes;
  std::vector<Func> funcs;
};

// An op's pretty form cannot be skipped without knowing it, so an op that `is_supported` refuses is
// an Error here.
Program parse_program(Lexer& lexer, bool (*is_supported)(std::string_view op));

}  // namespace meshloom::stablehlo
