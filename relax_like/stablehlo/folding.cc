#include "relax_like/stablehlo/folding.h"

#include <algorithm>
#include <limits>

#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

constexpr int64_t kMaxElements = 64;
constexpr int64_t kMaxAtoms = 256;

int64_t count_atoms(const SymInt& value) {
  int64_t count = 0;
  for (const SymInt::Term& term : value.terms()) {
    for (const AtomPtr& atom : term.factors) {
      ++count;
      for (const SymInt& arg : atom->args) count += count_atoms(arg);
    }
  }
  return count;
}

// Whether a tensor of `dtype` holds `value` as it is.
bool fits(const SymInt& value, DType dtype) {
  if (value.is_constant()) {
    const int64_t number = value.constant();
    return Scalar::from_int(dtype, number).to_int() == number &&
           (number >= 0 || dtype != DType::U64);
  }
  return (dtype == DType::Bool || dtype == DType::I32 || dtype == DType::I64) &&
         count_atoms(value) <= kMaxAtoms;
}

Shape constant_elements(const Builder& builder, Value value, int64_t count) {
  const Node* node = builder.producer(value);
  if (node->op != &kConstant) node = builder.producer(node->operands[0]);
  const auto& tensor = std::get<Tensor>(node->attrs.at("value"));
  Shape elements(count);
  for (int64_t i = 0; i < count; ++i) elements[i] = tensor.at(i % tensor.size()).to_int();
  return elements;
}

Shape concatenated(const std::vector<Shape>& parts, const Shape& shape, int64_t dim) {
  const int64_t rows = product(Shape(shape.begin(), shape.begin() + dim)).constant();
  Shape joined;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Shape& part : parts) {
      const int64_t length = std::ssize(part) / rows;
      joined.insert(joined.end(), part.begin() + row * length, part.begin() + (row + 1) * length);
    }
  }
  return joined;
}

}  // namespace

std::optional<Shape> Folder::fold(const Conversion& c, Value result) {
  const Type type = c.builder.type_of(result);
  const auto is_small = [](const SymInt& n) {
    return n.is_constant() && n.constant() <= kMaxElements;
  };
  if (is_float(type.dtype) || !std::ranges::all_of(type.shape, is_small) ||
      !is_small(product(type.shape))) {
    return std::nullopt;
  }
  try {
    std::optional<Shape> folded = elements(c, result);
    const auto is_kept = [&](const SymInt& value) { return fits(value, type.dtype); };
    return folded && std::ranges::all_of(*folded, is_kept) ? folded : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // it overflows, and is left to the program
  }
}

std::optional<Shape> Folder::elements(const Conversion& c, Value result) {
  const std::string& op = c.op.name;
  const Shape shape = c.builder.type_of(result).shape;
  const int64_t count = product(shape).constant();
  if (op == "stablehlo.constant") return constant_elements(c.builder, result, count);
  if (op == "stablehlo.get_dimension_size")
    return Shape{c.operand_type(0).shape[c.integer("dimension")]};
  std::vector<Shape> operands;
  for (const Value operand : c.operands) {
    const std::optional<Shape> known = c.scope.known(operand);
    if (!known) return std::nullopt;
    operands.push_back(*known);
  }
  if (operands.empty() || count == 0) return std::nullopt;
  const Shape& first = operands[0];
  if (op == "stablehlo.reshape") return first;
  if (op == "stablehlo.concatenate" && c.integer("dimension") >= 0) {
    return concatenated(operands, shape, c.integer("dimension"));
  }
  if (op == "stablehlo.broadcast_in_dim") {
    if (first.size() == 1) return Shape(count, first[0]);
    const bool in_order = std::ranges::is_sorted(c.integers("broadcast_dimensions"));
    return in_order && std::ssize(first) == count ? std::optional(first) : std::nullopt;
  }
  Shape folded;
  for (int64_t i = 0; i < count; ++i) {
    Shape arguments;
    for (const Shape& operand : operands) {
      if (operand.empty()) return std::nullopt;
      arguments.push_back(operand[i % operand.size()]);
    }
    const std::optional<SymInt> value =
        op == "stablehlo.slice" && shape.size() == 1
            ? first[c.integers("start_indices")[0] + i * c.integers("strides")[0]]
            : element(c, arguments);
    if (!value) return std::nullopt;
    folded.push_back(facts_.simplify(*value));
  }
  return folded;
}

std::optional<SymInt> Folder::element(const Conversion& c, const Shape& x) {
  const auto is = [&](std::string_view name) {
    return c.op.name == fmt::format("stablehlo.{}", name);
  };
  if (is("select")) {
    const SymInt value = select(x[0], x[1], x[2]);
    const auto found = identities_.find(value);
    return found == identities_.end() ? value : found->second;
  }
  if (is("compare")) return compare(c.enumerator("comparison_direction").text, x[0], x[1]);
  if (is("minimum")) return min(x[0], x[1]);
  if (is("maximum")) return max(x[0], x[1]);
  if (c.results[0].dtype == DType::Bool) {
    if (is("convert")) return differ(x[0], 0);
    if (is("and")) return both(x[0], x[1]);
    if (is("or")) return max(x[0], x[1]);
    if (is("xor")) return differ(x[0], x[1]);
    if (is("not")) return 1 - x[0];
    return std::nullopt;
  }
  if (is("convert")) return x[0];
  if (is("add")) return x[0] + x[1];
  if (is("subtract")) return x[0] - x[1];
  if (is("multiply")) return x[0] * x[1];
  if (is("divide") || is("remainder")) return divide(is("divide"), x[0], x[1]);
  if (is("negate")) return -x[0];
  if (is("abs")) return max(x[0], -x[0]);
  if (is("sign")) return sign(x[0]);
  if (is("clamp")) return min(max(x[1], x[0]), x[2]);
  return std::nullopt;
}

SymInt Folder::compare(std::string_view direction, const SymInt& a, const SymInt& b) const {
  if (direction == "EQ") return 1 - differ(a, b);
  if (direction == "NE") return differ(a, b);
  if (direction == "LT") return at_most(a + 1, b);
  if (direction == "LE") return at_most(a, b);
  if (direction == "GT") return at_most(b + 1, a);
  return at_most(b, a);
}

// StableHLO rounds towards zero and sizes round down. A program gets the second from the first with
// a correction that depends on the signs, so what that correction will give is noted here.
std::optional<SymInt> Folder::divide(bool quotient, const SymInt& a, const SymInt& b) {
  const int64_t side = facts_.proves_at_most(1, b) ? 1 : -1;
  const SymInt size = side * b;
  if (!facts_.proves_at_most(1, size)) return std::nullopt;
  const SymInt q = facts_.simplify(side * (floordiv(max(a, 0), size) - floordiv(max(-a, 0), size)));
  const SymInt r = facts_.simplify(mod(max(a, 0), size) - mod(max(-a, 0), size));
  const SymInt inexact = differ(r, 0);
  identities_[select(both(differ(sign(a), side), inexact), q - 1, q)] = floordiv(side * a, size);
  identities_[select(both(differ(at_most(r + 1, 0), side < 0 ? 1 : 0), inexact), r + b, r)] =
      side * mod(side * a, size);
  return quotient ? q : r;
}

SymInt Folder::at_most(const SymInt& a, const SymInt& b) const {
  if (facts_.proves_at_most(a, b)) return 1;
  if (facts_.proves_at_most(b + 1, a)) return 0;
  return facts_.simplify(min(max(b - a + 1, 0), 1));
}

SymInt Folder::differ(const SymInt& a, const SymInt& b) const {
  return facts_.simplify(max(at_most(a + 1, b), at_most(b + 1, a)));
}

SymInt Folder::both(const SymInt& a, const SymInt& b) const { return facts_.simplify(min(a, b)); }

SymInt Folder::sign(const SymInt& a) const { return facts_.simplify(min(max(a, -1), 1)); }

SymInt Folder::select(const SymInt& condition, const SymInt& a, const SymInt& b) const {
  return facts_.simplify(b + condition * (a - b));
}

}  // namespace meshloom::stablehlo
