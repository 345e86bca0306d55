// The dialects' own ways of writing their ops. Most are operands and `keyword = value` between
// commas, then a dictionary and the types; only the others need code here.
#include <charconv>
#include <map>
#include <optional>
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
      {{"stablehlo.convolution", "lhs_dilate"}, "lhs_dilation"},
      {{"stablehlo.convolution", "pad"}, "padding"},
      {{"stablehlo.convolution", "reverse"}, "window_reversal"},
      {{"stablehlo.convolution", "rhs_dilate"}, "rhs_dilation"},
      {{"stablehlo.convolution", "stride"}, "window_strides"},
      {{"stablehlo.dot_general", "batching_dims"}, "batching_dimensions"},
      {{"stablehlo.dot_general", "contracting_dims"}, "contracting_dimensions"},
      {{"stablehlo.dynamic_slice", "sizes"}, "slice_sizes"},
      {{"stablehlo.iota", "dim"}, "iota_dimension"},
      {{"stablehlo.broadcast", "sizes"}, "broadcast_sizes"},
      {{"stablehlo.dynamic_broadcast_in_dim", "dims"}, "broadcast_dimensions"},
      {{"stablehlo.dynamic_iota", "dim"}, "iota_dimension"},
      {{"stablehlo.einsum", "config"}, "einsum_config"},
      {{"stablehlo.get_dimension_size", "dim"}, "dimension"},
      {{"stablehlo.pad", "high"}, "edge_padding_high"},
      {{"stablehlo.pad", "interior"}, "interior_padding"},
      {{"stablehlo.pad", "low"}, "edge_padding_low"},
      {{"stablehlo.reverse", "dims"}, "dimensions"},
      {{"stablehlo.rng_bit_generator", "algorithm"}, "rng_algorithm"},
      {{"stablehlo.transpose", "dims"}, "permutation"},
  };
  const auto found = kNames.find({op, keyword});
  return std::string(found == kNames.end() ? keyword : found->second);
}

// The region that `applies op` stands for. Its values take their names from the op's token.
Region applied(const std::string& name, const Token& op, const Token& type) {
  const ValueName a{op, 0};
  const ValueName b{op, 1};
  const ValueName result{op, 2};
  return {.arguments = {{a, type}, {b, type}},
          .operations = {{name, op.location, {result}, {a, b}, {}, {}, {type}},
                         {"stablehlo.return", op.location, {}, {result}}}};
}

}  // namespace

void SyntaxParser::pretty_form(Operation& op) {
  if (op.name.ends_with(".constant")) return pretty_constant(op);
  if (op.name == "stablehlo.reduce") return pretty_reduce(op);
  if (op.name == "stablehlo.while") return pretty_while(op);
  if (op.name == "chlo.top_k") return pretty_top_k(op);
  if (op.name == "stablehlo.optimization_barrier") return pretty_barrier(op);
  if (op.is_return()) dictionary(op.attributes);
  if (op.is_return() && !lexer_.at(Kind::Local)) return;
  if (op.name == "func.call" || op.name == "stablehlo.custom_call") {
    if (!lexer_.at(Kind::Global)) lexer_.expected("a function such as @f");
    op.attributes[op.name == "func.call" ? "callee" : "call_target_name"] = term();
    operand_list(op);
  } else if (op.name == "stablehlo.composite") {
    op.attributes["name"] = lexer_.expect(Kind::String, "the name of a composite");
    pretty_items(op);
  } else if (op.name == "stablehlo.get_tuple_element") {
    op.operands.push_back(operand());
    op.attributes["index"] = to_shape(parse_integers(lexer_));
  } else if (op.name == "stablehlo.convolution") {
    pretty_convolution(op);
  } else if (op.name == "stablehlo.reduce_precision") {
    pretty_precision(op);
  } else if (op.name == "stablehlo.slice") {
    pretty_slice(op);
  } else if (op.name == "sdy.manual_computation" || op.name == "sdy.named_computation") {
    pretty_computation(op);
  } else if (op.name.starts_with("sdy.")) {
    pretty_shardy(op);
  } else {
    pretty_items(op);
  }
  pretty_types(op);
}

// `: (a, b) -> c`, `: a -> c`, or a list of types that ends with the result's.
void SyntaxParser::pretty_types(Operation& op) {
  dictionary(op.attributes);
  lexer_.expect(":");
  Token last = term();
  while (lexer_.accept(",")) last = term();
  if (lexer_.accept("->")) {
    op.result_types = type_list();
    return;
  }
  if (!op.is_return() && op.name != "sdy.sharding_group") op.result_types = {last};
}

void SyntaxParser::pretty_items(Operation& op) {
  for (; lexer_.at(Kind::Local) || lexer_.at(Kind::Word); lexer_.accept(",")) {
    if (lexer_.at(Kind::Local)) {
      op.operands.push_back(operand());
    } else if (op.name == "stablehlo.compare") {
      op.attributes[op.operands.empty() ? "comparison_direction" : "compare_type"] =
          lexer_.expect(Kind::Word, "a kind of comparison");
    } else {
      pretty_keyword(op);
    }
  }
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
  Shape starts;
  Shape limits;
  Shape strides;
  lexer_.list("[", "]", [&] {
    starts.emplace_back(parse_integer(lexer_));
    lexer_.expect(":");
    limits.emplace_back(parse_integer(lexer_));
    strides.emplace_back(lexer_.accept(":") ? parse_integer(lexer_) : 1);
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
  std::optional<Token> reducer;
  if (lexer_.accept("applies")) reducer = lexer_.expect(Kind::Word, "an op");
  lexer_.expect("across");
  pretty_keyword(op);
  dictionary(op.attributes);
  lexer_.expect(":");
  const std::vector<Token> operand_types = type_list();
  lexer_.expect("->");
  op.result_types = type_list();
  if (reducer && !operand_types.empty()) {
    op.regions.push_back(applied(current_name(*reducer), *reducer, operand_types.back()));
    return;
  }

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

// `(%arg = %x, ...) : types attributes {...} cond {...} do {...}`
void SyntaxParser::pretty_while(Operation& op) {
  std::vector<Argument> arguments;
  lexer_.list("(", ")", [&] {
    arguments.push_back({operand()});
    lexer_.expect("=");
    op.operands.push_back(operand());
  });
  for (Argument& argument : arguments) {
    lexer_.expect(op.result_types.empty() ? ":" : ",");
    argument.type = op.result_types.emplace_back(term());
  }
  if (lexer_.accept("attributes")) dictionary(op.attributes);
  for (const char* keyword : {"cond", "do"}) {
    lexer_.expect(keyword);
    op.regions.emplace_back(region()).arguments = arguments;
  }
}

// `(%x, %w) dim_numbers = layout, window = {stride = [...], ...}`
void SyntaxParser::pretty_convolution(Operation& op) {
  operand_list(op);
  lexer_.expect("dim_numbers");
  lexer_.expect("=");
  convolution_layout(op.attributes);
  lexer_.expect(",");
  lexer_.expect("window");
  lexer_.expect("=");
  lexer_.list("{", "}", [&] { pretty_keyword(op); });
}

// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, as the fields that the specification names.
void SyntaxParser::convolution_layout(Attributes& attributes) {
  using Letters = std::map<std::string_view, std::string>;
  const auto tensor = [&](const std::string& name, const Letters& letters) {
    std::map<int64_t, int64_t> spatial;
    int64_t d = 0;
    lexer_.list("[", "]", [&] {
      if (const auto found = letters.find(lexer_.peek().text); found != letters.end()) {
        attributes[name + "_" + found->second + "_dimension"] = Shape{d++};
        lexer_.next();
      } else {
        spatial[parse_integer(lexer_)] = d++;
      }
    });
    Shape dimensions;
    for (const auto& entry : spatial) dimensions.emplace_back(entry.second);
    attributes[name + "_spatial_dimensions"] = dimensions;
  };
  tensor("input", {{"b", "batch"}, {"f", "feature"}});
  lexer_.expect("x");
  tensor("kernel", {{"i", "input_feature"}, {"o", "output_feature"}});
  lexer_.expect("->");
  tensor("output", {{"b", "batch"}, {"f", "feature"}});
}

// `(%x, k = 3) : type -> (types)`
void SyntaxParser::pretty_top_k(Operation& op) {
  lexer_.expect("(");
  pretty_items(op);
  lexer_.expect(")");
  pretty_types(op);
}

// `%x, format = e5m10`
void SyntaxParser::pretty_precision(Operation& op) {
  op.operands.push_back(operand());
  for (const char* text : {",", "format", "="}) lexer_.expect(text);
  std::string_view rest = lexer_.peek().text;
  for (const char* name : {"exponent_bits", "mantissa_bits"}) {
    int64_t bits = -1;
    if (rest.starts_with(name[0]))
      rest = {std::from_chars(&rest[0] + 1, rest.end(), bits).ptr, rest.end()};
    if (bits < 0) lexer_.expected("a format such as e5m10");
    op.attributes[name] = Shape{bits};
  }
  lexer_.next();
}

// `%a, %b : type, type`, or `()`
void SyntaxParser::pretty_barrier(Operation& op) {
  dictionary(op.attributes);
  if (lexer_.at("(")) return operand_list(op);
  pretty_items(op);
  dictionary(op.attributes);
  lexer_.expect(":");
  do op.result_types.push_back(term());
  while (lexer_.accept(","));
}

// `<"name">(%x) in_shardings=[...] ... (%arg: type) {...}`
void SyntaxParser::pretty_computation(Operation& op) {
  if (lexer_.at("<")) lexer_.skip_group();
  operand_list(op);
  while (lexer_.at(Kind::Word)) pretty_keyword(op);
  std::vector<Argument> arguments;
  lexer_.list("(", ")", [&] { arguments.push_back(argument()); });
  op.regions.emplace_back(region()).arguments = std::move(arguments);
}

// `%x <@mesh, [...]>`, or `[{"x"}, {}] %x out_sharding=<...>`, where the axes say nothing new.
void SyntaxParser::pretty_shardy(Operation& op) {
  if (lexer_.at(Kind::Word) && lexer_.followed_by("{")) lexer_.next();
  if (lexer_.at("[") || lexer_.at("{")) lexer_.skip_group();
  pretty_items(op);
  if (lexer_.at("<") || lexer_.at("#")) op.attributes["sharding"] = term();
}

void SyntaxParser::skip_pretty_form(Operation& op) {
  int line = op.location.line;
  while (!lexer_.at("}") && !lexer_.at("loc") && !lexer_.at(Kind::End)) {
    if (at_operation() && (lexer_.peek().location.line > line || lexer_.followed_by("="))) return;
    line = lexer_.peek().location.line;
    if (at_region()) {
      op.regions.push_back(region());
    } else if (lexer_.at("tensor")) {
      op.result_types.push_back(term());
    } else if (lexer_.at("(") || lexer_.at("[") || lexer_.at("{") || lexer_.at("<")) {
      lexer_.skip_group();
    } else {
      lexer_.next();
    }
  }
}

bool SyntaxParser::at_operation() const {
  if (lexer_.at(Kind::Local)) return true;
  if (lexer_.at(Kind::String)) return lexer_.followed_by("(");
  const bool from_dialect =
      lexer_.at(Kind::Word) && lexer_.peek().text.find('.') != std::string::npos;
  return lexer_.at("return") || lexer_.at("call") ||
         (from_dialect && !lexer_.followed_by("=") && !lexer_.followed_by(",") &&
          !lexer_.followed_by("}"));
}

bool SyntaxParser::at_region() const {
  return lexer_.at("{") && lexer_.read_at(lexer_.after(lexer_.peek()),
                                          [&] { return lexer_.at("^") || at_operation(); });
}

}  // namespace meshloom::stablehlo
