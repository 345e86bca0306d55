#include "core/sym_int.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace meshloom {
namespace {

using Term = SymInt::Term;
using Kind = Atom::Kind;

// Products of sums grow exponentially; no real shape or index comes near this.
constexpr size_t kMaxTerms = 4096;

[[noreturn]] void overflow() { fail("a size or an index does not fit in 64 bits"); }

int64_t add(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a) || a == std::numeric_limits<int64_t>::min()) overflow();
  return a;
}

int64_t multiply(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a) || a == std::numeric_limits<int64_t>::min()) overflow();
  return a;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b <= 0) fail("a size or an index is divided by {}; a divisor must be positive", b);
  return a / b - (a % b < 0 ? 1 : 0);
}

std::strong_ordering compare_atoms(const AtomPtr& a, const AtomPtr& b) {
  return a == b ? std::strong_ordering::equal : *a <=> *b;
}

bool atom_before(const AtomPtr& a, const AtomPtr& b) { return std::is_lt(compare_atoms(a, b)); }

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(),
                                                b.factors.begin(), b.factors.end(), compare_atoms);
}

SymInt make_atom(Kind kind, const char* name, std::vector<SymInt> args) {
  return SymInt(std::make_shared<const Atom>(Atom{kind, name, std::move(args)}));
}

bool atom_uses(const Atom& atom, std::string_view symbol) {
  if (atom.kind == Kind::Symbol) return atom.name == symbol;
  return std::ranges::any_of(atom.args, [&](const SymInt& arg) { return arg.uses(symbol); });
}

// a == quotient * b + remainder, where the quotient takes every term that b visibly divides.
struct Division {
  SymInt quotient;
  SymInt remainder;
};

Division divide_terms(const SymInt& a, const SymInt& b) {
  if (a == b) return {1, 0};
  if (!b.is_constant() && (b.terms().size() != 1 || b.constant() != 0)) return {0, a};
  const Term divisor = b.is_constant() ? Term{b.constant(), {}} : b.terms()[0];
  std::vector<Term> whole;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, atom_before)) {
      continue;
    }
    Term& part = whole.emplace_back(Term{term.coefficient / divisor.coefficient, {}});
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(part.factors),
                                atom_before);
  }
  const SymInt quotient(std::move(whole),
                        b.is_constant() ? floor_quotient(a.constant(), b.constant()) : 0);
  return {quotient, a - quotient * b};
}

// The largest number that divides `divisor` and every coefficient of `a`.
int64_t shared_factor(const SymInt& a, const SymInt& divisor) {
  if (!divisor.is_constant()) return 1;
  int64_t factor = divisor.constant();
  for (const Term& term : a.terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

void check_divisor(const SymInt& b) {
  if (b.is_constant()) floor_quotient(0, b.constant());
}

SymInt extremum(Kind kind, const SymInt& a, const SymInt& b) {
  const SymInt difference = a - b;
  if (difference.is_constant()) return (difference.constant() < 0) == (kind == Kind::Min) ? a : b;
  return make_atom(kind, kind == Kind::Min ? "min" : "max", {std::max(a, b), std::min(a, b)});
}

int64_t evaluate_atom(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == Kind::Symbol) {
    const auto found = bindings.find(atom.name);
    if (found == bindings.end()) fail("the symbol {} has no value", atom.name);
    return found->second;
  }
  return atom.apply(atom.args[0].evaluate(bindings), atom.args[1].evaluate(bindings));
}

}  // namespace

SymInt::SymInt(AtomPtr atom)
    : terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}})) {}

SymInt::SymInt(std::vector<Term> terms, int64_t constant) : constant_(constant) {
  std::ranges::sort(terms,
                    [](const Term& a, const Term& b) { return std::is_lt(compare_factors(a, b)); });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = add(constant_, term.coefficient);
    } else if (!merged.empty() && std::is_eq(compare_factors(merged.back(), term))) {
      merged.back().coefficient = add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

SymInt SymInt::symbol(std::string name) {
  return SymInt(std::make_shared<const Atom>(Atom{Kind::Symbol, std::move(name), {}}));
}

const std::vector<Term>& SymInt::terms() const {
  static const std::vector<Term> kNone;
  return terms_ ? *terms_ : kNone;
}

const Atom* SymInt::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const std::string* SymInt::as_symbol() const {
  const Atom* atom = as_atom();
  return atom != nullptr && atom->kind == Kind::Symbol ? &atom->name : nullptr;
}

bool SymInt::uses(std::string_view symbol) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom_uses(*atom, symbol)) return true;
    }
  }
  return false;
}

void SymInt::collect_symbols(std::set<std::string>& symbols) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Kind::Symbol) symbols.insert(atom->name);
      for (const SymInt& arg : atom->args) arg.collect_symbols(symbols);
    }
  }
}

std::optional<SymInt> SymInt::stride_of(std::string_view symbol) const {
  std::vector<Term> stride;
  for (const Term& term : terms()) {
    Term rest{term.coefficient, {}};
    for (const AtomPtr& atom : term.factors) {
      if (!atom_uses(*atom, symbol)) {
        rest.factors.push_back(atom);
      } else if (atom->kind != Kind::Symbol) {
        return std::nullopt;
      }
    }
    const size_t degree = term.factors.size() - rest.factors.size();
    if (degree > 1) return std::nullopt;
    if (degree == 1) stride.push_back(std::move(rest));
  }
  return SymInt(std::move(stride), 0);
}

SymInt SymInt::map_atoms(const std::function<SymInt(const AtomPtr&)>& replace) const {
  SymInt sum = constant_;
  for (const Term& term : terms()) {
    SymInt part = term.coefficient;
    for (const AtomPtr& atom : term.factors) part = part * replace(atom);
    sum = sum + part;
  }
  return sum;
}

SymInt SymInt::substitute(const std::map<std::string, SymInt>& values) const {
  return map_atoms([&](const AtomPtr& atom) {
    if (atom->kind == Kind::Symbol) {
      const auto found = values.find(atom->name);
      return found == values.end() ? SymInt(atom) : found->second;
    }
    std::vector<SymInt> args = atom->args;
    for (SymInt& arg : args) arg = arg.substitute(values);
    return args == atom->args ? SymInt(atom) : atom->with_args(args);
  });
}

int64_t SymInt::evaluate(const Bindings& bindings) const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t part = term.coefficient;
    for (const AtomPtr& atom : term.factors) part = multiply(part, evaluate_atom(*atom, bindings));
    sum = add(sum, part);
  }
  return sum;
}

std::string SymInt::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    if (coefficient < 0) text += text.empty() ? "-" : " - ";
    if (coefficient > 0 && !text.empty()) text += " + ";
    if (factors.empty() || std::abs(coefficient) != 1) {
      text += std::to_string(std::abs(coefficient)) + (factors.empty() ? "" : " * ");
    }
    text += factors;
  };
  for (const Term& term : terms()) {
    append(term.coefficient, join(term.factors, " * ", [](const AtomPtr& atom) {
             return atom->args.empty() ? atom->name : atom->name + "(" + join(atom->args) + ")";
           }));
  }
  if (constant_ != 0 || text.empty()) append(constant_, "");
  return text;
}

bool SymInt::operator==(const SymInt& other) const {
  return constant_ == other.constant_ && std::is_eq(*this <=> other);
}

std::strong_ordering SymInt::operator<=>(const SymInt& other) const {
  if (terms_ != other.terms_) {
    const auto order = std::lexicographical_compare_three_way(
        terms().begin(), terms().end(), other.terms().begin(), other.terms().end(),
        [](const Term& a, const Term& b) {
          const auto by_factors = compare_factors(a, b);
          return std::is_eq(by_factors) ? a.coefficient <=> b.coefficient : by_factors;
        });
    if (std::is_neq(order)) return order;
  }
  return constant_ <=> other.constant_;
}

SymInt Atom::with_args(const std::vector<SymInt>& new_args) const {
  switch (kind) {
    case Kind::Symbol: return SymInt::symbol(name);
    case Kind::FloorDiv: return floordiv(new_args[0], new_args[1]);
    case Kind::Mod: return mod(new_args[0], new_args[1]);
    case Kind::Min: return min(new_args[0], new_args[1]);
    case Kind::Max: return max(new_args[0], new_args[1]);
    case Kind::Pick: break;
  }
  return pick(new_args[0], evaluate(Shape(new_args.begin() + 1, new_args.end()), {}));
}

int64_t Atom::apply(int64_t a, int64_t b) const {
  if (kind == Kind::Pick)
    return args[1 + std::clamp<int64_t>(a, 0, std::ssize(args) - 2)].constant();
  if (kind == Kind::Min) return std::min(a, b);
  if (kind == Kind::Max) return std::max(a, b);
  return kind == Kind::FloorDiv ? floor_quotient(a, b) : a - floor_quotient(a, b) * b;
}

SymInt operator+(const SymInt& a, const SymInt& b) {
  if (a.is_constant() && b.is_constant()) return add(a.constant(), b.constant());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<Term> terms = a.terms();
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {std::move(terms), add(a.constant(), b.constant())};
}

SymInt operator-(const SymInt& a) { return a * -1; }
SymInt operator-(const SymInt& a, const SymInt& b) { return a + b * -1; }

SymInt operator*(const SymInt& a, const SymInt& b) {
  if (a.is_constant() && b.is_constant()) return multiply(a.constant(), b.constant());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.terms().size() * b.terms().size() > kMaxTerms) fail("a size or an index is too complex");
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back({multiply(x.coefficient, b.constant()), x.factors});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_before);
    }
  }
  for (const Term& y : b.terms()) {
    terms.push_back({multiply(y.coefficient, a.constant()), y.factors});
  }
  return {std::move(terms), multiply(a.constant(), b.constant())};
}

SymInt floordiv(const SymInt& a, const SymInt& b) {
  check_divisor(b);
  const auto [quotient, remainder] = divide_terms(a, b);
  if (remainder == 0 || (remainder.is_constant() && b.is_constant())) return quotient;
  if (const int64_t factor = shared_factor(remainder, b); factor > 1) {
    return quotient + floordiv(divide_terms(remainder, factor).quotient, b.constant() / factor);
  }
  if (const Atom* inner = remainder.as_atom(); inner != nullptr && inner->kind == Kind::FloorDiv) {
    return quotient + floordiv(inner->args[0], inner->args[1] * b);
  }
  return quotient + make_atom(Kind::FloorDiv, "floordiv", {remainder, b});
}

SymInt ceildiv(const SymInt& a, const SymInt& b) { return floordiv(a + b - 1, b); }

SymInt mod(const SymInt& a, const SymInt& b) {
  check_divisor(b);
  SymInt remainder = divide_terms(a, b).remainder;
  if (remainder == 0 || (remainder.is_constant() && b.is_constant())) return remainder;
  if (const int64_t factor = shared_factor(remainder, b); factor > 1) {
    const Division parts = divide_terms(remainder, factor);
    return factor * mod(parts.quotient, b.constant() / factor) + parts.remainder;
  }
  if (const Atom* inner = remainder.as_atom(); inner != nullptr && inner->kind == Kind::Mod &&
                                               divide_terms(inner->args[1], b).remainder == 0) {
    return mod(inner->args[0], b);
  }
  return make_atom(Kind::Mod, "mod", {remainder, b});
}

SymInt min(const SymInt& a, const SymInt& b) { return extremum(Kind::Min, a, b); }
SymInt max(const SymInt& a, const SymInt& b) { return extremum(Kind::Max, a, b); }

SymInt pick(const SymInt& position, const std::vector<int64_t>& table) {
  if (table.empty()) fail("pick needs at least one entry");
  if (position.is_constant()) {
    return table[std::clamp<int64_t>(position.constant(), 0, std::ssize(table) - 1)];
  }
  // The smallest entry and the common step stay outside the atom, where alignment can be seen.
  const int64_t base = std::ranges::min(table);
  int64_t step = 0;
  for (const int64_t entry : table) step = std::gcd(step, add(entry, -base));
  if (step == 0) return base;
  std::vector<SymInt> args{position};
  for (const int64_t entry : table) args.emplace_back((entry - base) / step);
  return base + step * make_atom(Kind::Pick, "pick", std::move(args));
}

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

Extents evaluate(const Shape& shape, const Bindings& bindings) {
  Extents extents;
  extents.reserve(shape.size());
  for (const SymInt& size : shape) extents.push_back(size.evaluate(bindings));
  return extents;
}

SymInt product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), SymInt(1), std::multiplies<>());
}

SymInt linearize(const std::vector<SymInt>& indices, const Shape& shape) {
  SymInt position = 0;
  for (size_t d = 0; d < shape.size(); ++d) position = position * shape[d] + indices[d];
  return position;
}

std::vector<SymInt> delinearize(const SymInt& position, const Shape& shape) {
  std::vector<SymInt> indices(shape.size());
  if (product(shape) == 0) return indices;
  const auto major = std::ranges::find_if(shape, [](const SymInt& size) { return size != 1; });
  SymInt stride = 1;
  for (int64_t d = std::ssize(shape) - 1; d >= major - shape.begin(); --d) {
    indices[d] = floordiv(position, stride);
    if (d > major - shape.begin()) indices[d] = mod(indices[d], shape[d]);
    stride = stride * shape[d];
  }
  return indices;
}

void Requirement::check(const Bindings& bindings) const {
  if ((limit - value).evaluate(bindings) >= 0) return;
  const auto show = [&](const SymInt& size) {
    const bool is_known = size.is_constant() || bindings.empty();
    return is_known ? size.str() : fmt::format("{} = {}", size, size.evaluate(bindings));
  };
  fail("{} is out of range: {} is more than {}", what, show(value), show(limit));
}

Bindings typical_bindings(const std::vector<Symbol>& symbols) {
  Bindings bindings{{kRank, 0}};
  for (const Symbol& symbol : symbols) {
    const int64_t step = symbol.multiple;
    const int64_t steps = std::min(symbol.typical, symbol.max) / step;
    bindings[symbol.name] = std::max(steps, (symbol.min + step - 1) / step) * step;
  }
  return bindings;
}

}  // namespace meshloom
