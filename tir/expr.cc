#include "tir/expr.h"

#include <utility>

#include "core/error.h"

namespace meshloom::tir {

Expr::Expr(ExprNode node) : node_(std::make_shared<const ExprNode>(std::move(node))) {}

bool Expr::operator==(const Expr& other) const { return same_as(other) || *node_ == *other.node_; }

Expr constant(Scalar value) { return Expr({value.dtype, Constant{value}}); }
Expr constant(DType dtype, double value) { return constant(Scalar::from_double(dtype, value)); }
Expr variable(std::string name, DType dtype) { return Expr({dtype, Variable{std::move(name)}}); }
Expr index(SymInt value) { return Expr({DType::I64, Index{std::move(value)}}); }
Expr less(SymInt a, SymInt b) { return Expr({DType::Bool, Less{std::move(a), std::move(b)}}); }

Expr load(std::string buffer, DType dtype, std::vector<SymInt> indices) {
  return Expr({dtype, Load{std::move(buffer), std::move(indices)}});
}

Expr call(Prim prim, std::vector<Expr> args) {
  ensure(!is_conversion(prim), "a conversion is made with its type");
  std::vector<DType> dtypes;
  dtypes.reserve(args.size());
  for (const Expr& arg : args) dtypes.push_back(arg.dtype());
  return Expr({result_type(prim, dtypes), Apply{prim, std::move(args)}});
}

Expr cast(DType dtype, Expr value) {
  if (value.dtype() == dtype) return value;
  return Expr({dtype, Apply{Prim::Cast, {std::move(value)}}});
}

Expr bitcast(DType dtype, Expr value) {
  const DType from = value.dtype();
  if (from == dtype) return value;
  if (bit_width(from) != bit_width(dtype)) {
    fail("widths differ: {} has {} bits, {} has {}", name_of(from), bit_width(from), name_of(dtype),
         bit_width(dtype));
  }
  return Expr({dtype, Apply{Prim::Bitcast, {std::move(value)}}});
}

Expr choose(Expr condition, Expr then, Expr otherwise) {
  const DType dtype =
      result_type(Prim::Select, std::vector{condition.dtype(), then.dtype(), otherwise.dtype()});
  return Expr({dtype, Choose{std::move(condition), std::move(then), std::move(otherwise)}});
}

Expr let(std::vector<Binding> bindings, Expr body) {
  if (bindings.empty()) return body;
  const DType dtype = body.dtype();
  return Expr({dtype, Let{std::move(bindings), std::move(body)}});
}

Expr reduce(Reducer reducer, std::vector<Iter> iters, Expr body) {
  if (iters.empty()) return body;
  const DType dtype = body.dtype();
  return Expr({dtype, Reduce{reducer, std::move(iters), std::move(body)}});
}

Expr all_of(const std::vector<Expr>& conditions) {
  if (conditions.empty()) return constant(DType::Bool, 1);
  Expr all = conditions[0];
  for (size_t i = 1; i < conditions.size(); ++i) all = call(Prim::And, {all, conditions[i]});
  return all;
}

Expr combine(Reducer reducer, Expr a, Expr b) {
  const Prim prim = combiner_of(reducer, a.dtype());
  return call(prim, {std::move(a), std::move(b)});
}

Expr strip_cast(const Expr& expr) {
  const auto* apply = expr.as<Apply>();
  return apply != nullptr && apply->prim == Prim::Cast ? apply->args[0] : expr;
}

}  // namespace meshloom::tir
