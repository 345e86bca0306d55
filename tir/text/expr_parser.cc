// In `%j <= %i ? 2 * x[%i] : 0`, the comparison is of indices and both numbers have the type of x.
// So an operand stays a number or an index for as long as it can, and becomes an Expr only when it
// meets one.
#include "tir/text/expr_parser.h"

#include <algorithm>
#include <span>
#include <variant>

#include "core/literal.h"
#include "core/suggest.h"
#include "core/sym_int_parser.h"
#include "tir/text/syntax.h"

namespace meshloom::tir {
namespace {

using Kind = Token::Kind;

// `a + b + c + ...` is read by a loop, but it is a deep tree to those who walk or free it.
constexpr int kMaxHeight = 2000;

struct Operand {
  std::variant<Literal, SymInt, Expr> form;
  int height = 0;

  bool is_index() const {
    const auto* literal = std::get_if<Literal>(&form);
    return literal != nullptr ? literal->is_integer() : std::holds_alternative<SymInt>(form);
  }

  SymInt as_index() const {
    const auto* literal = std::get_if<Literal>(&form);
    return literal != nullptr ? literal->as(DType::I64).to_int() : std::get<SymInt>(form);
  }

  Expr as_expr(std::optional<DType> context = {}) const {
    if (const auto* literal = std::get_if<Literal>(&form)) {
      return constant(literal->as(context.value_or(is_index() ? DType::I64 : DType::F32)));
    }
    return is_index() ? index(as_index()) : std::get<Expr>(form);
  }
};

// Operands that must have one type, which the numbers among them take.
std::vector<Expr> unify(std::span<const Operand> operands) {
  std::optional<DType> dtype;
  for (const Operand& operand : operands) {
    if (!std::holds_alternative<Literal>(operand.form)) dtype = operand.as_expr().dtype();
  }
  if (!dtype && !std::ranges::all_of(operands, &Operand::is_index)) dtype = DType::F32;
  std::vector<Expr> exprs;
  for (const Operand& operand : operands) exprs.push_back(operand.as_expr(dtype));
  return exprs;
}

std::optional<Operand> apply_to_indices(Prim prim, const SymInt& a, const SymInt& b) {
  switch (prim) {
    case Prim::Add: return Operand{a + b};
    case Prim::Sub: return Operand{a - b};
    case Prim::Mul: return Operand{a * b};
    case Prim::Lt: return Operand{less(a, b)};
    case Prim::Le: return Operand{less(a, b + 1)};
    case Prim::Gt: return Operand{less(b, a)};
    case Prim::Ge: return Operand{less(b, a + 1)};
    default: return std::nullopt;
  }
}

int height_above(std::span<const Operand> operands) {
  int height = 0;
  for (const Operand& operand : operands) height = std::max(height, operand.height);
  if (height >= kMaxHeight) {
    fail("expected at most {} nested operations, found more; name some parts with let", kMaxHeight);
  }
  return height + 1;
}

Operand apply(Prim prim, const std::vector<Operand>& operands) {
  if (std::ranges::all_of(operands, &Operand::is_index)) {
    if (prim == Prim::Neg && operands.size() == 1) return {-operands[0].as_index()};
    if (operands.size() == 2) {
      auto result = apply_to_indices(prim, operands[0].as_index(), operands[1].as_index());
      if (result) return *result;
    }
  }
  const bool has_condition = prim == Prim::Select && !operands.empty();
  std::vector<Expr> args = unify(std::span(operands).subspan(has_condition ? 1 : 0));
  if (has_condition) args.insert(args.begin(), operands[0].as_expr());
  return {call(prim, std::move(args)), height_above(operands)};
}

void check_count(const Token& name, size_t expected, size_t found) {
  if (found == expected) return;
  fail_at(name.location, "{}: expected {} argument{}, found {}", name.text, expected,
          expected == 1 ? "" : "s", found);
}

Operand call_function(const Token& name, const std::vector<Operand>& args) {
  if (const auto dtype = parse_dtype(name.text)) {
    check_count(name, 1, args.size());
    return {cast(*dtype, args[0].as_expr(dtype)), height_above(args)};
  }
  if (is_index_function(name.text) && std::ranges::all_of(args, &Operand::is_index)) {
    std::vector<SymInt> indices;
    for (const Operand& arg : args) indices.push_back(arg.as_index());
    return {call_index_function(name, indices)};
  }
  if (const auto prim = parse_prim(name.text); prim && !is_conversion(*prim)) {
    check_count(name, info_of(*prim).arity, args.size());
    return apply(*prim, args);
  }
  if (is_index_function(name.text)) fail("{}: expected indices, found a value", name.text);
  std::vector<std::string> known;
  for (const PrimInfo& info : all_prims()) {
    if (info.prim != Prim::Cast) known.emplace_back(info.name);
  }
  fail("expected a function or an element type, found {}{}", name, suggestion(name.text, known));
}

SymInt parse_index(Lexer& lexer, const Names& names) {
  return parse_sym_int(lexer, [&](const Token& name) { names.check_index(name); });
}

class ExprParser {
 public:
  ExprParser(Lexer& lexer, Names& names) : lexer_(lexer), names_(names) {}

  // `a ? b : c ? d : e` may be as long as a concatenation, so it is gathered and then folded.
  Operand expression() {
    std::vector<Operand> parts{infix(Precedence::Or)};
    std::vector<Location> marks;
    while (lexer_.at("?")) {
      const Lexer::Nesting nesting(lexer_);
      marks.push_back(lexer_.next().location);
      parts.push_back(expression());
      lexer_.expect(":");
      parts.push_back(infix(Precedence::Or));
    }
    for (; !marks.empty(); marks.pop_back()) {
      const std::span<Operand> last = std::span(parts).last(3);
      last[0] = located_at(marks.back(), [&] {
        const std::vector<Expr> arms = unify(last.subspan(1));
        return Operand{choose(last[0].as_expr(), arms[0], arms[1]), height_above(last)};
      });
      parts.erase(parts.end() - 2, parts.end());
    }
    return parts[0];
  }

  Binding binding(int& height) {
    lexer_.expect("let");
    const Token name = lexer_.expect(Kind::Local, "a name such as %x");
    lexer_.expect("=");
    const Operand operand = expression();
    height = std::max(height, operand.height);
    const Expr value = operand.as_expr();
    names_.define(name, value.dtype());
    return {std::string(name.text), value};
  }

 private:
  Operand infix(Precedence loosest) {
    Operand left = prefix();
    while (true) {
      const auto* op = std::ranges::find(kInfixes, lexer_.peek().text, &Infix::text);
      if (op == kInfixes.end() || op->precedence < loosest) return left;
      const Location where = lexer_.next().location;
      const Operand right = infix(tighter(op->precedence));
      left = located_at(where, [&] { return apply(op->prim, {left, right}); });
    }
  }

  Operand prefix() {
    const Lexer::Nesting nesting(lexer_);
    const Location where = lexer_.peek().location;
    return located_at(where, [&]() -> Operand {
      if (lexer_.accept("!")) return apply(Prim::Not, {prefix()});
      if (!lexer_.accept("-")) return primary();
      Operand operand = prefix();
      auto* literal = std::get_if<Literal>(&operand.form);
      if (literal == nullptr) return apply(Prim::Neg, {operand});
      literal->negative = !literal->negative;
      return operand;
    });
  }

  // A word is a buffer before `[` and a function before `(`, so no name is reserved.
  Operand primary() {
    if (lexer_.at(Kind::Number)) return {parse_literal(lexer_)};
    if (lexer_.at("{")) return let_expression();
    if (lexer_.accept("(")) {
      Operand inner = expression();
      lexer_.expect(")");
      return inner;
    }
    if (lexer_.at(Kind::Local)) {
      const Token name = lexer_.next();
      const std::optional<DType> dtype = names_.let_type(name);
      if (dtype) return {variable(std::string(name.text), *dtype)};
      return {SymInt::symbol(std::string(name.text))};
    }
    if (!lexer_.at(Kind::Word)) lexer_.expected("an expression");
    if (lexer_.followed_by("[")) return element();
    if (lexer_.followed_by("(")) return at_reduction() ? reduction() : function();
    if (lexer_.at("true") || lexer_.at("false"))
      return {constant(parse_literal(lexer_).as(DType::Bool))};
    if (is_literal_word(lexer_.peek().text)) return {parse_literal(lexer_)};
    return {SymInt::symbol(lexer_.next().value())};
  }

  Operand element() {
    const DType dtype = names_.buffer(lexer_.peek()).dtype;
    Load place = parse_element(lexer_, names_);
    return {load(std::move(place.buffer), dtype, std::move(place.indices))};
  }

  Operand function() {
    const Token name = lexer_.next();
    if (name.text == "index" || name.text == "less") {
      std::vector<SymInt> args;
      lexer_.list("(", ")", [&] { args.push_back(parse_index(lexer_, names_)); });
      check_count(name, name.text == "index" ? 1 : 2, args.size());
      return {args.size() == 1 ? index(args[0]) : less(args[0], args[1])};
    }
    if (name.text == info_of(Prim::Bitcast).name) return bitcast_arguments();
    std::vector<Operand> args;
    lexer_.list("(", ")", [&] { args.push_back(expression()); });
    return call_function(name, args);
  }

  Operand bitcast_arguments() {
    lexer_.expect("(");
    const Operand value = expression();
    lexer_.expect(",");
    const std::optional<DType> dtype = parse_dtype(lexer_.peek().text);
    if (!dtype) lexer_.expected("an element type");
    lexer_.next();
    lexer_.expect(")");
    return {bitcast(*dtype, value.as_expr()), height_above({&value, 1})};
  }

  bool at_reduction() const {
    if (lexer_.at("sum") || lexer_.at("product")) return true;
    if (!lexer_.at("max") && !lexer_.at("min")) return false;
    const Token first = lexer_.after(lexer_.after(lexer_.peek()));
    return first.kind == Kind::Local && lexer_.after(first).text == "<";
  }

  // As in mathematics, `sum(%k < n) a * b + c` adds c once.
  Operand reduction() {
    const Names::Frame frame(names_);
    const Reducer reducer = parse_reducer(lexer_.next().text).value();
    std::vector<Iter> iters;
    lexer_.list("(", ")", [&] { iters.push_back(parse_iter(lexer_, names_)); });
    const Operand body = infix(Precedence::Product);
    return {reduce(reducer, std::move(iters), body.as_expr()), body.height + 1};
  }

  Operand let_expression() {
    const Names::Frame frame(names_);
    lexer_.expect("{");
    std::vector<Binding> bindings;
    int height = 0;
    while (lexer_.at("let") && lexer_.after(lexer_.peek()).kind == Kind::Local) {
      bindings.push_back(binding(height));
      lexer_.accept(";");
    }
    const Operand body = expression();
    lexer_.expect("}");
    return {let(std::move(bindings), body.as_expr()), std::max(height, body.height) + 1};
  }

  Lexer& lexer_;
  Names& names_;
};

}  // namespace

Expr parse_expr(Lexer& lexer, Names& names, std::optional<DType> context) {
  return ExprParser(lexer, names).expression().as_expr(context);
}

Shape parse_indices(Lexer& lexer, const Names& names) {
  return parse_shape(lexer, [&](const Token& name) { names.check_index(name); });
}

Load parse_element(Lexer& lexer, const Names& names) {
  const Token name = lexer.expect(Kind::Word, "a buffer");
  const Buffer& buffer = names.buffer(name);
  Shape indices = parse_indices(lexer, names);
  if (indices.size() != buffer.shape.size()) {
    fail_at(name.location, "expected an index for each dimension of {}[{}], found [{}]",
            buffer.name, join(buffer.shape), join(indices));
  }
  return {buffer.name, std::move(indices)};
}

Iter parse_iter(Lexer& lexer, Names& names) {
  const Token name = lexer.expect(Kind::Local, "an iterator such as %i < n");
  lexer.expect("<");
  Iter iter{std::string(name.text), parse_index(lexer, names)};
  names.define(name, iter);
  return iter;
}

Binding parse_binding(Lexer& lexer, Names& names) {
  int height = 0;
  return ExprParser(lexer, names).binding(height);
}

}  // namespace meshloom::tir
