// The dialects' own ways of writing their ops. Most are operands and `keyword = value` between
// commas, then a dictionary and the types; only the others need code here.
#include <map>
#include <utility>

#include "core/literal.h"
#include "relax_like/stablehlo/syntax_parser.h"

namespace meshloom::stablehlo {
namespace {

using Kind = Token::Kind;

std::string generic_name(std::string_view op, std::string_view keyword) {
  static const std::map<std::pair<std::string_view, std::string_view>, std::string_view> kNames = {
      {{"stablehlo.broadcast_in_dim", "dims"}, "broadcast_dimensions"},
      {{"stablehlo.concatenate", "dim"}, "dimension"},
      {{"stablehlo.dot_general", "batching_dims"}, "batching_dimensions"},
      {{"stablehlo.dot_general", "contracting_dims"}, "contracting_dimensions"},
      {{"stablehlo.dynamic_slice", "sizes"}, "slice_sizes"},
      {{"stablehlo.iota", "dim"}, "iota_dimension"},
      {{"stablehlo.transpose", "dims"}, "permutation"},
  };
  const auto found = kNames.find({op, keyword});
  return std::string(found == kNames.end() ? keyword : found->second);
}

// The region that `applies op` stands for. Its values take their names from the op's token.
Region applied(const Token& op) {
  const ValueName a{op, 0};
  const ValueName b{op, 1};
  const ValueName result{op, 2};
  return {.arguments = {{.name = a}, {.name = b}},
          .operations = {{op.value(), op.location, {result}, {a, b}},
                         {"stablehlo.return", op.location, {}, {result}}}};
}

}  // namespace

void SyntaxParser::pretty_form(Operation& op) {
  if (op.name == "stablehlo.constant") return pretty_constant(op);
  if (op.name == "stablehlo.reduce") return pretty_reduce(op);
  if (op.is_return() && !lexer_.at(Kind::Local)) return;
  if (op.name == "func.call") {
    op.attributes["callee"] = lexer_.expect(Kind::Global, "a function such as @f");
    operand_list(op);
  } else if (op.name == "stablehlo.slice") {
    pretty_slice(op);
  } else if (op.name == "sdy.sharding_constraint" || op.name == "sdy.reshard") {
    op.operands.push_back(operand());
    op.attributes["sharding"] = term();
  } else {
    pretty_items(op);
  }
  pretty_types(op);
}

// `: (a, b) -> c`, `: a -> c`, or a list of types that ends with the result's.
void SyntaxParser::pretty_types(Operation& op) {
  dictionary(op.attributes);
  lexer_.expect(":");
  const Token start = lexer_.peek();
  Token last = term();
  if (lexer_.at("->")) {
    lexer_.seek(start);
    op.result_types = function_type();
    return;
  }
  while (lexer_.accept(",")) last = term();
  if (!op.is_return()) op.result_types = {last};
}

void SyntaxParser::pretty_items(Operation& op) {
  do {
    if (lexer_.at(Kind::Local)) {
      op.operands.push_back(operand());
    } else if (op.name == "stablehlo.compare") {
      op.attributes[op.operands.empty() ? "comparison_direction" : "compare_type"] =
          lexer_.expect(Kind::Word, "a kind of comparison");
    } else {
      pretty_keyword(op);
    }
  } while (lexer_.accept(","));
}

// `keyword = value`, or `keyword = lhs x rhs`.
void SyntaxParser::pretty_keyword(Operation& op) {
  const std::string name =
      generic_name(op.name, lexer_.expect(Kind::Word, "an operand or an attribute").text);
  lexer_.expect("=");
  const Token value = term();
  if (lexer_.accept("x")) {
    op.attributes["lhs_" + name] = value;
    op.attributes["rhs_" + name] = term();
  } else {
    op.attributes[name] = value;
  }
}

void SyntaxParser::pretty_constant(Operation& op) {
  dictionary(op.attributes);
  op.attributes["value"] = term();
  pretty_types(op);
}

// `%x [start:limit, start:limit:stride]`
void SyntaxParser::pretty_slice(Operation& op) {
  op.operands.push_back(operand());
  Extents starts;
  Extents limits;
  Extents strides;
  lexer_.list("[", "]", [&] {
    starts.push_back(parse_integer(lexer_));
    lexer_.expect(":");
    limits.push_back(parse_integer(lexer_));
    strides.push_back(lexer_.accept(":") ? parse_integer(lexer_) : 1);
  });
  op.attributes["start_indices"] = starts;
  op.attributes["limit_indices"] = limits;
  op.attributes["strides"] = strides;
}

// `(%x init: %i), ... applies op across dimensions = [...] : types`, or with no `applies` and then
// `reducer(%a: t, %b: t) ... {...}`. The generic form puts all the inputs before all the inits.
void SyntaxParser::pretty_reduce(Operation& op) {
  std::vector<ValueName> inits;
  do {
    lexer_.expect("(");
    op.operands.push_back(operand());
    lexer_.expect("init");
    lexer_.expect(":");
    inits.push_back(operand());
    lexer_.expect(")");
  } while (lexer_.accept(","));
  op.operands.insert(op.operands.end(), inits.begin(), inits.end());
  if (lexer_.accept("applies")) op.regions.push_back(applied(lexer_.expect(Kind::Word, "an op")));
  lexer_.expect("across");
  pretty_keyword(op);
  pretty_types(op);
  if (!op.regions.empty()) return;

  lexer_.expect("reducer");
  std::vector<Argument> arguments;
  for (size_t i = 0; i < inits.size(); ++i) {
    lexer_.expect("(");
    arguments.insert(arguments.begin() + static_cast<int64_t>(i), argument());
    lexer_.expect(",");
    arguments.push_back(argument());
    lexer_.expect(")");
  }
  op.regions.push_back(region());
  op.regions[0].arguments = std::move(arguments);
}

}  // namespace meshloom::stablehlo
