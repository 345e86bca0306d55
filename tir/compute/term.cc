#include "tir/compute/term.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "core/identifier.h"
#include "core/literal.h"
#include "tir/compute/bounds.h"
#include "tir/text/printer.h"

namespace meshloom::tir {
namespace {

constexpr int64_t kMaxHeight = 1000;
constexpr int64_t kMaxSize = 100'000;

const SymInt* as_index(const Term& term) { return std::get_if<SymInt>(&term.form); }
bool is_real(const Term& term) { return std::holds_alternative<double>(term.form); }

// The term that is `value`, which was made from `parts`.
Term derived(Expr value, std::span<const Term> parts) {
  Term term{std::move(value)};
  for (const Term& part : parts) {
    for (const DefinitionPtr& read : part.reads) {
      if (std::ranges::count(term.reads, read) == 0) term.reads.push_back(read);
    }
    term.height = std::max(term.height, part.height + 1);
    term.size += part.size;
  }
  if (term.height > kMaxHeight || term.size > kMaxSize) {
    fail(
        "the expression has over {} operations or {} levels; make a part of it a tensor of its own",
        kMaxSize, kMaxHeight);
  }
  return term;
}

// Operands that must have one type, which the numbers and indices among them take.
std::vector<Expr> unify(std::span<const Term> operands, bool prefers_float) {
  std::optional<DType> dtype;
  if (prefers_float || std::ranges::any_of(operands, is_real)) dtype = DType::F32;
  for (const Term& operand : operands) {
    if (const auto* value = std::get_if<Expr>(&operand.form)) dtype = value->dtype();
  }
  std::vector<Expr> values;
  for (const Term& operand : operands) values.push_back(operand.value(dtype));
  return values;
}

// The result of an operation that the algebra of indices has.
std::optional<Term> apply_to_indices(const std::string& op, const std::vector<Term>& operands) {
  if (!std::ranges::all_of(operands, as_index)) return std::nullopt;
  const SymInt& a = *as_index(operands[0]);
  const SymInt& b = *as_index(operands.back());
  if (op == "neg") return Term{-a};
  if (op == "abs") return Term{max(a, -a)};
  if (op == "add") return Term{a + b};
  if (op == "sub") return Term{a - b};
  if (op == "mul") return Term{a * b};
  if (op == "min") return Term{min(a, b)};
  if (op == "max") return Term{max(a, b)};
  if (op == "floordiv" && is_always_positive(b)) return Term{floordiv(a, b)};
  if (op == "mod" && is_always_positive(b)) return Term{mod(a, b)};
  if (op == "lt") return Term{less(a, b)};
  if (op == "le") return Term{less(a, b + 1)};
  if (op == "gt") return Term{less(b, a)};
  if (op == "ge") return Term{less(b, a + 1)};
  if (op == "eq" || op == "ne") return Term{call(*parse_prim(op), {index(a), index(b)})};
  return std::nullopt;
}

// Div and Rem round toward zero. Rounding down differs where the remainder's sign is not b's.
Expr divide_down(bool quotient, const Expr& a, const Expr& b) {
  const DType dtype = a.dtype();
  if (quotient && is_float(dtype)) return call(Prim::Floor, {call(Prim::Div, {a, b})});
  const Binding left{numbered("%a"), a};
  const Binding right{numbered("%b"), b};
  const Expr x = variable(left.name, dtype);
  const Expr y = variable(right.name, b.dtype());
  const Expr zero = constant(dtype, 0);
  const Expr rest = call(Prim::Rem, {x, y});
  const Expr differs =
      all_of({call(Prim::Ne, {rest, zero}),
              call(Prim::Xor, {call(Prim::Lt, {rest, zero}), call(Prim::Lt, {y, zero})})});
  return let({left, right}, quotient
                                ? call(Prim::Sub, {call(Prim::Div, {x, y}), cast(dtype, differs)})
                                : call(Prim::Select, {differs, call(Prim::Add, {rest, y}), rest}));
}

Expr apply_to_values(const std::string& op, std::span<const Term> operands) {
  if (op == "where" || op == "select") {
    const std::vector<Expr> arms = unify(operands.subspan(1), false);
    return op == "where" ? choose(operands[0].value(), arms[0], arms[1])
                         : call(Prim::Select, {operands[0].value(), arms[0], arms[1]});
  }
  if (op == "floordiv" || op == "mod") {
    const std::vector<Expr> args = unify(operands, false);
    return divide_down(op == "floordiv", args[0], args[1]);
  }
  const Prim prim = *parse_prim(op);
  const bool on_floats =
      prim == Prim::Div || prim == Prim::Pow || info_of(prim).domain == PrimInfo::Domain::Float;
  Expr result = call(prim, unify(operands, on_floats));
  if (prim == Prim::Div && !is_float(result.dtype())) {
    fail("expected floats, got {}; convert them, or divide with //", name_of(result.dtype()));
  }
  return result;
}

int arity_of(const std::string& op) {
  if (op == "where") return 3;
  if (op == "floordiv" || op == "mod") return 2;
  const std::optional<Prim> prim = parse_prim(op);
  if (!prim || is_conversion(*prim)) fail("there is no such operation");
  return info_of(*prim).arity;
}

// The factors of a product are widened first, which is the form that a matmul has.
Expr widen(const Expr& value) {
  const DType wide = accumulator_of(value.dtype());
  const auto* term = value.as<Apply>();
  if (term == nullptr || term->prim != Prim::Mul) return cast(wide, value);
  return call(Prim::Mul, {cast(wide, term->args[0]), cast(wide, term->args[1])});
}

}  // namespace

Expr Term::value(std::optional<DType> context) const {
  if (const auto* typed = std::get_if<Expr>(&form)) return *typed;
  const DType dtype = context.value_or(is_real(*this) ? DType::F32 : DType::I64);
  if (is_real(*this)) {
    if (!is_float(dtype)) fail("the float {} cannot have the type {}", str(), name_of(dtype));
    return constant(dtype, std::get<double>(form));
  }
  const SymInt& position = *as_index(*this);
  if (!position.is_constant()) return cast(dtype, index(position));
  const Scalar number = Scalar::from_int(dtype, position.constant());
  if (!is_float(dtype) && number.to_int() != position.constant()) {
    fail("{} does not fit in {}", position, name_of(dtype));
  }
  return constant(number);
}

std::string Term::str() const {
  if (is_real(*this)) return print(Scalar::from_double(DType::F64, std::get<double>(form)));
  return without_numbers(as_index(*this) != nullptr ? as_index(*this)->str() : print(value()));
}

std::string numbered(const std::string& name) {
  static std::atomic<int64_t> count = 0;
  return fmt::format("{}#{}", name, ++count);
}

std::string without_numbers(const std::string& text) {
  std::string plain;
  bool in_number = false;
  for (const char c : text) {
    in_number = c == '#' || (in_number && c >= '0' && c <= '9');
    if (!in_number) plain += c;
  }
  return plain;
}

Term axis(const std::string& name, const SymInt& extent) {
  check_identifier(name);
  if (extent.is_constant() && extent.constant() < 0) fail("a size cannot be {}", extent);
  const Iter iter{numbered("%" + name), extent};
  return {.form = iter.index(), .axis = iter};
}

Term apply(const std::string& op, const std::vector<Term>& operands) {
  try {
    if (std::ssize(operands) != arity_of(op)) {
      fail("expected {} operands, got {}", arity_of(op), operands.size());
    }
    if (std::optional<Term> result = apply_to_indices(op, operands)) return *result;
    return derived(apply_to_values(op, operands), operands);
  } catch (const Error& error) {
    fail("{}: {}", op, error.what());
  }
}

Term convert(DType dtype, const Term& term) {
  return derived(cast(dtype, term.value(dtype)), {&term, 1});
}

Term element(const DefinitionPtr& tensor, const std::vector<Term>& indices) {
  const Buffer& buffer = tensor->buffer;
  if (indices.size() != buffer.shape.size()) {
    fail("expected an index for each dimension of {}[{}], got [{}]", without_numbers(buffer.name),
         join(buffer.shape), join(indices));
  }
  std::vector<Binding> computed;
  std::vector<SymInt> at;
  for (const Term& term : indices) {
    if (const SymInt* position = as_index(term)) {
      at.push_back(*position);
      continue;
    }
    const Expr value = term.value();
    if (!is_integer(value.dtype())) {
      fail("an index must be an integer, but {} is {}", term, name_of(value.dtype()));
    }
    computed.push_back({numbered("%at"), cast(DType::I64, value)});
    at.push_back(min(max(SymInt::symbol(computed.back().name), 0), buffer.shape[at.size()] - 1));
  }
  std::vector<Term> parts = indices;
  parts.push_back({.reads = {tensor}});
  return derived(let(std::move(computed), buffer.at(std::move(at))), parts);
}

Term reduction(Reducer reducer, const std::vector<Term>& axes, const Term& body) {
  const Expr value = body.value();
  if (reducer == Reducer::Sum && value.dtype() == DType::Bool) {
    fail("sum: expected numbers, got bool; convert them to count, or take the max");
  }
  const Expr total =
      reduce(reducer, iters_of(axes), reducer == Reducer::Sum ? widen(value) : value);
  return derived(cast(value.dtype(), total), {&body, 1});
}

std::vector<Iter> iters_of(const std::vector<Term>& axes) {
  std::vector<Iter> iters;
  for (const Term& term : axes) {
    if (!term.axis) fail("expected an axis, got {}", term);
    if (std::ranges::count(iters, *term.axis) > 0) fail("the axis {} is given twice", term);
    iters.push_back(*term.axis);
  }
  return iters;
}

}  // namespace meshloom::tir
