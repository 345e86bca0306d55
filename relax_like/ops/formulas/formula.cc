#include "relax_like/ops/formulas/formula.h"

#include "relax_like/ops/compose.h"

namespace meshloom::formulas {

Formula Formula::as(DType dtype) const { return {builder, converted(*builder, value, dtype)}; }

Formula Formula::bitcast(DType dtype) const {
  return dtype == this->dtype() ? *this : op("bitcast", {{"dtype", dtype}});
}

Formula Formula::with_bits(uint64_t bits) const {
  return {builder, builder->constant(Tensor::filled(Scalar{dtype(), bits}))};
}

Formula Formula::op(std::string_view name, Attrs attrs) const {
  return {builder, builder->op(name, {value}, std::move(attrs))};
}

Formula call(std::string_view op, std::initializer_list<Term> operands) {
  const Formula* typed = nullptr;
  for (const Term& term : operands) {
    if (const auto* formula = std::get_if<Formula>(&term.form)) typed = formula;
  }
  ensure(typed != nullptr, "a formula has an operand that is not a number");
  Builder& builder = *typed->builder;
  std::vector<Value> values;
  for (const Term& term : operands) {
    const auto* number = std::get_if<double>(&term.form);
    values.push_back(number != nullptr ? builder.scalar(typed->dtype(), *number)
                                       : std::get<Formula>(term.form).value);
  }
  return {&builder, builder.op(op, std::move(values))};
}

Formula polynomial(Formula x, std::span<const double> c) {
  Formula sum = x * c.back() + c[c.size() - 2];
  for (size_t k = c.size() - 2; k-- > 0;) sum = sum * x + c[k];
  return sum;
}

Formula iota(Builder& builder, DType dtype, const Shape& shape, int64_t dim) {
  return {&builder,
          builder.op("iota", {}, {{"dtype", dtype}, {"shape", shape}, {"dim", SymInt(dim)}})};
}

}  // namespace meshloom::formulas
