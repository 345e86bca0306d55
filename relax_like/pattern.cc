#include "relax_like/pattern.h"

#include <algorithm>
#include <span>

#include "core/overloaded.h"
#include "relax_like/ops/structural.h"
#include "relax_like/structural_equal.h"

namespace meshloom {
namespace {

// The search recurses on each use of a term.
constexpr size_t kMaxUses = 500;

// Whether the first two operands may change places.
bool commutes(const OpDef& op) {
  using enum tir::Prim;
  const std::optional<tir::Prim> prim = tir::parse_prim(op.name);
  return prim &&
         std::ranges::count(std::vector{Add, Mul, Max, Min, Fma, And, Or, Xor, Eq, Ne}, *prim) > 0;
}

bool has_attrs(const Node& node, const Attrs& wanted) {
  Attrs found;
  for (const auto& [name, attr] : wanted) {
    if (const auto own = node.attrs.find(name); own != node.attrs.end()) found.insert(*own);
  }
  return structural_equal(found, wanted);
}

bool is_number(Scalar element, double number) {
  if (is_float(element.dtype)) number = Scalar::from_double(element.dtype, number).to_double();
  return element.to_double() == number;
}

std::vector<int> checked_uses(const Pattern::Apply& apply) {
  const OpDef& op = *apply.op;
  if (op.expand) {
    fail("{} is a composition, so no function holds it; match the ops that it becomes", op.name);
  }
  if (apply.operands && op.arity != kVariadic && std::ssize(*apply.operands) != op.arity) {
    fail("{}: expected {} operands, got {}", op.name, op.arity, apply.operands->size());
  }
  return apply.operands.value_or(std::vector<int>());
}

}  // namespace

Pattern::Pattern(std::vector<Term> terms) : terms_(std::move(terms)) {
  if (terms_.empty()) fail("a pattern needs at least one term");
  const Overloaded uses_of{
      [](const Wildcard&) { return std::vector<int>(); },
      [](const Number&) { return std::vector<int>(); },
      [](const Apply& apply) { return checked_uses(apply); },
      [](const Either& either) { return either.choices; },
      [](const Where& where) { return std::vector{where.term}; },
  };
  size_t count = 0;
  for (int i = 0; i < std::ssize(terms_); ++i) {
    for (const int used : std::visit(uses_of, terms_[i])) {
      if (used < 0 || used >= i) fail("term {} uses term {}, which is not before it", i, used);
      if (++count > kMaxUses) fail("a pattern may have at most {} operands in all", kMaxUses);
    }
  }
}

// Depth first with backtracking. Each step is given the rest of the search, so a choice that fails
// later, in another operand or a predicate, is taken back.
class Matcher::Search {
 public:
  using Rest = std::function<bool()>;

  Search(const Matcher& matcher, const Pattern& pattern)
      : matcher_(matcher), terms_(pattern.terms()), match_(terms_.size()) {}

  std::optional<Match> from(Value root) {
    if (!bind(static_cast<int>(terms_.size()) - 1, root, [] { return true; })) return std::nullopt;
    return match_;
  }

 private:
  bool bind(int term, Value value, const Rest& rest) {
    if (match_[term]) return match_[term] == value && rest();
    match_[term] = value;
    if (std::visit([&](const auto& kind) { return fits(kind, value, rest); }, terms_[term])) {
      return true;
    }
    match_[term].reset();
    return false;
  }

  bool bind_all(std::span<const int> terms, std::span<const Value> values, const Rest& rest) {
    if (terms.empty()) return rest();
    return bind(terms[0], values[0],
                [&] { return bind_all(terms.subspan(1), values.subspan(1), rest); });
  }

  static bool fits(const Pattern::Wildcard&, Value, const Rest& rest) { return rest(); }

  bool fits(const Pattern::Number& number, Value value, const Rest& rest) const {
    const std::optional<Scalar> element = matcher_.literal(value);
    return element && is_number(*element, number.value) && rest();
  }

  bool fits(const Pattern::Apply& apply, Value value, const Rest& rest) {
    const Node* node = matcher_.producer(value);
    if (node == nullptr || node->op != apply.op || !has_attrs(*node, apply.attrs)) return false;
    if (!apply.operands) return rest();
    std::vector<Value> operands = node->operands;
    if (operands.size() != apply.operands->size()) return false;
    if (bind_all(*apply.operands, operands, rest)) return true;
    if (!commutes(*node->op) || operands[0] == operands[1]) return false;
    std::swap(operands[0], operands[1]);
    return bind_all(*apply.operands, operands, rest);
  }

  bool fits(const Pattern::Either& either, Value value, const Rest& rest) {
    return std::ranges::any_of(either.choices, [&](int term) { return bind(term, value, rest); });
  }

  bool fits(const Pattern::Where& where, Value value, const Rest& rest) {
    return bind(where.term, value,
                [&] { return where.holds(matcher_.function_, value) && rest(); });
  }

  const Matcher& matcher_;
  const std::vector<Pattern::Term>& terms_;
  Match match_;
};

Matcher::Matcher(FunctionPtr function)
    : function_(std::move(function)), producers_(function_->producers()) {}

std::optional<Match> Matcher::match(const Pattern& pattern, const Node& node) const {
  for (const Value result : node.results) {
    if (std::optional<Match> found = Search(*this, pattern).from(result)) return found;
  }
  return std::nullopt;
}

std::optional<Scalar> Matcher::literal(Value value) const {
  const Node* node = producer(value);
  while (node != nullptr && (node->op == &kReshape || node->op->name == "broadcast")) {
    node = producer(node->operands[0]);
  }
  if (node == nullptr || node->op != &kConstant) return std::nullopt;
  const auto& tensor = std::get<Tensor>(node->attrs.at("value"));
  if (tensor.size() == 0) return std::nullopt;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor.at(i) != tensor.at(0)) return std::nullopt;
  }
  return tensor.at(0);
}

const Node* Matcher::producer(Value value) const {
  return producers_[value] < 0 ? nullptr : &function_->nodes[producers_[value]];
}

}  // namespace meshloom
