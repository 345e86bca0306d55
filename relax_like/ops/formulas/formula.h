// Elementwise compositions, written as algebra: `log1p(x * x) / 2` adds its nodes to x's builder.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <variant>

#include "relax_like/builder.h"

namespace meshloom::formulas {

struct Formula {
  Builder* builder;
  Value value;

  Type type() const { return builder->type_of(value); }
  DType dtype() const { return type().dtype; }

  Formula as(DType dtype) const;
  Formula bitcast(DType dtype) const;
  Formula with_bits(uint64_t bits) const;  // a scalar of this type
  Formula op(std::string_view name, Attrs attrs = {}) const;
};

// A number takes the type of the last formula among the operands.
struct Term {
  Term(double number) : form(number) {}     // NOLINT(google-explicit-constructor)
  Term(Formula formula) : form(formula) {}  // NOLINT(google-explicit-constructor)

  std::variant<double, Formula> form;
};

// Operands are broadcast as in NumPy. At least one is a formula.
Formula call(std::string_view op, std::initializer_list<Term> operands);

inline Formula operator+(Term a, Term b) { return call("add", {a, b}); }
inline Formula operator-(Term a, Term b) { return call("sub", {a, b}); }
inline Formula operator*(Term a, Term b) { return call("mul", {a, b}); }
inline Formula operator/(Term a, Term b) { return call("div", {a, b}); }
inline Formula operator&(Term a, Term b) { return call("and", {a, b}); }
inline Formula operator|(Term a, Term b) { return call("or", {a, b}); }
inline Formula operator^(Term a, Term b) { return call("xor", {a, b}); }
inline Formula operator<<(Term a, Term b) { return call("shift_left", {a, b}); }
inline Formula operator>>(Term a, Term b) { return call("shift_right", {a, b}); }
inline Formula operator<(Term a, Term b) { return call("lt", {a, b}); }
inline Formula operator<=(Term a, Term b) { return call("le", {a, b}); }
inline Formula operator>(Term a, Term b) { return call("gt", {a, b}); }
inline Formula operator>=(Term a, Term b) { return call("ge", {a, b}); }
inline Formula operator-(Formula x) { return x.op("neg"); }
inline Formula equal(Term a, Term b) { return call("eq", {a, b}); }
inline Formula differs(Term a, Term b) { return call("ne", {a, b}); }
inline Formula select(Formula flag, Term a, Term b) { return call("select", {flag, a, b}); }
inline Formula pow(Term a, Term b) { return call("pow", {a, b}); }
inline Formula abs(Formula x) { return x.op("abs"); }
inline Formula exp(Formula x) { return x.op("exp"); }
inline Formula floor(Formula x) { return x.op("floor"); }
inline Formula log(Formula x) { return x.op("log"); }
inline Formula log1p(Formula x) { return x.op("log1p"); }
inline Formula sqrt(Formula x) { return x.op("sqrt"); }

// c[0] + c[1] x + c[2] x^2 + ..., with at least two coefficients.
Formula polynomial(Formula x, std::span<const double> c);

// Each element's index along `dim`.
Formula iota(Builder& builder, DType dtype, const Shape& shape, int64_t dim);

}  // namespace meshloom::formulas
