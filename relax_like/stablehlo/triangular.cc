// Triangular factors and systems, as loops that finish one column or row a step.
#include <numeric>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/control.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {
namespace {

// The dimensions of a batch of matrices, from its end.
constexpr int64_t kRow = -2;
constexpr int64_t kColumn = -1;

bool flag(const Conversion& c, std::string_view name) { return c.field(name) == Extents{1}; }

SymInt order_of(const Conversion& c) {
  const Type a = c.operand_type(0).plain();
  if (a.rank() < 2 || a.shape.end()[kRow] != a.shape.end()[kColumn]) {
    fail("{}: expected square matrices, found {}", c.op.name, a);
  }
  return a.shape.back();
}

Value transposed(Builder& b, Value x) {
  Extents perm(b.type_of(x).rank());
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm.end()[kRow], perm.end()[kColumn]);
  return b.op("transpose", {x}, {{"perm", to_shape(perm)}});
}

// Row or column `j`, with its dimension kept.
Value line(Builder& b, Value x, int64_t dim, Value j) {
  Shape shape = b.type_of(x).shape;
  Operands operands(1 + shape.size(), b.scalar(DType::I32, 0));
  shape.end()[dim] = 1;
  operands[0] = x;
  operands.end()[dim] = j;
  return b.op("dynamic_slice", operands, {{"shape", shape}});
}

Value positions(Builder& b, Value x, int64_t dim) {
  const Shape shape = b.type_of(x).shape;
  return b.op("iota", {},
              {{"dtype", DType::I32}, {"shape", shape}, {"dim", SymInt(std::ssize(shape) + dim)}});
}

// `x` with `finished` as its line `j`, and `product` taken from the lines that come `later`.
Value eliminated(Builder& b, Value x, int64_t dim, Value j, Value finished, Value product,
                 const char* later) {
  const Value at = positions(b, x, dim);
  const Value rest = b.op("select", {b.op(later, {at, j}), b.op("sub", {x, product}), x});
  return b.op("select", {b.op("eq", {at, j}), finished, rest});
}

// The first of `matrices` after `count` steps, each given its number and all the matrices.
Value stepped(const Conversion& c, const SymInt& count, Operands matrices,
              const std::function<Value(Builder&, Value, const Operands&)>& step) {
  if (count == 0) return matrices[0];
  Builder body("", c.op.location);
  const Value j = body.param("", {DType::I32});
  Operands params;
  for (const Value matrix : matrices)
    params.push_back(body.param("", c.builder.type_of(matrix).plain()));
  const FunctionPtr region = body.finish({with_number(body, "add", j, 1), step(body, j, params)});
  matrices.insert(matrices.begin(), c.builder.scalar(DType::I32, 0));
  return c.builder.add(kRepeat, matrices, {{"count", count}}, {}, {region})[1];
}

Value cholesky(const Conversion& c) {
  const SymInt n = order_of(c);
  const auto oriented = [&](Value x) { return flag(c, "lower") ? x : transposed(c.builder, x); };
  const auto step = [](Builder& b, Value j, const Operands& a) {
    const Value column = line(b, a[0], kColumn, j);
    const Value scaled = b.op("div", {column, b.op("sqrt", {line(b, column, kRow, j)})});
    return eliminated(b, a[0], kColumn, j, scaled, b.op("mul", {scaled, transposed(b, scaled)}),
                      "gt");
  };
  Builder& b = c.builder;
  const Value full = stepped(c, n, {oriented(widened(b, c.operands[0]))}, step);
  const Value below = b.op("ge", {positions(b, full, kRow), positions(b, full, kColumn)});
  const Value factor = b.op("select", {below, full, b.scalar(b.type_of(full).dtype, 0)});
  return converted(b, oriented(factor), c.operand_type(0).dtype);
}

// `x a = b` is solved as its transpose.
Value triangular_solve(const Conversion& c) {
  const SymInt n = order_of(c);
  const bool left = flag(c, "left_side");
  const Type given = c.operand_type(1).plain();
  if (given.rank() != c.operand_type(0).rank() || given.shape.end()[left ? kRow : kColumn] != n) {
    fail("{}: {} does not fit {}", c.op.name, given, c.operand_type(0).plain());
  }
  const bool flipped = (c.enumerator("transpose_a").text != "NO_TRANSPOSE") == left;
  const bool forward = flag(c, "lower") != flipped;
  const auto step = [&](Builder& b, Value count, const Operands& matrices) {
    const Value j = forward ? count : b.op("sub", {size_as(b, DType::I32, n - 1), count});
    const Value column = line(b, matrices[1], kColumn, j);
    Value row = line(b, matrices[0], kRow, j);
    if (!flag(c, "unit_diagonal")) row = b.op("div", {row, line(b, column, kRow, j)});
    return eliminated(b, matrices[0], kRow, j, row, b.op("mul", {column, row}),
                      forward ? "gt" : "lt");
  };
  Builder& b = c.builder;
  const auto oriented = [&](Value x) { return left ? x : transposed(b, x); };
  const Value a = widened(b, c.operands[0]);
  const Value x =
      stepped(c, n, {oriented(widened(b, c.operands[1])), flipped ? transposed(b, a) : a}, step);
  return converted(b, oriented(x), given.dtype);
}

const RegisterConverters kRegister{
    {"stablehlo.cholesky", 1, cholesky},
    {"stablehlo.triangular_solve", 2, triangular_solve},
};

}  // namespace
}  // namespace meshloom::stablehlo
