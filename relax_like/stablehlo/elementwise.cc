// Ops that work on each element alone.
#include <algorithm>
#include <map>

#include "core/literal.h"
#include "relax_like/ops/formulas/bits.h"
#include "relax_like/ops/formulas/special.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {
namespace {

using formulas::Formula;
using Convert = decltype(Converter::convert);
using Unary = Formula (*)(Formula);
using Binary = Formula (*)(Formula, Formula);

// The element types that an op takes.
struct Domain {
  std::string_view name;
  bool (*holds)(DType);
};
constexpr Domain kFloats{"floats", is_float};
constexpr Domain kIntegers{"integers", is_integer};
constexpr Domain kNumbers{"numbers", [](DType dtype) { return dtype != DType::Bool; }};

// The operands, which must have one type.
std::vector<Formula> operands_in(const Domain& domain, const Conversion& c) {
  const Type first = c.operand_type(0).plain();
  if (!domain.holds(first.dtype)) fail("{}: expected {}, got {}", c.op.name, domain.name, first);
  std::vector<Formula> operands;
  for (const Value value : c.operands) {
    const Type type = operands.emplace_back(Formula{&c.builder, value}).type().plain();
    if (type != first) fail("{}: types differ: {} and {}", c.op.name, first, type);
  }
  return operands;
}

Convert primitive(const char* name, const char* on_bools = nullptr) {
  return [=](const Conversion& c) {
    return c.add(on_bools != nullptr && c.results[0].dtype == DType::Bool ? on_bools : name);
  };
}

Convert exact(const Domain& domain, Unary function) {
  return [=](const Conversion& c) { return function(operands_in(domain, c)[0]).value; };
}

Convert exact(const Domain& domain, Binary function) {
  return [=](const Conversion& c) {
    const std::vector<Formula> x = operands_in(domain, c);
    return function(x[0], x[1]).value;
  };
}

// Narrow floats are computed in f32 and rounded once.
Formula widened(Formula x) { return x.as(accumulator_of(x.dtype())); }

Convert real(Unary function) {
  return [=](const Conversion& c) {
    const Formula x = operands_in(kFloats, c)[0];
    return function(widened(x)).as(x.dtype()).value;
  };
}

Convert real(Binary function) {
  return [=](const Conversion& c) {
    const std::vector<Formula> x = operands_in(kFloats, c);
    return function(widened(x[0]), widened(x[1])).as(x[0].dtype()).value;
  };
}

Formula infinity_like(Formula x) { return x.with_bits(Scalar::highest(x.dtype()).bits); }
Formula is_finite(Formula x) { return abs(x) < infinity_like(x); }
Formula is_inf(Formula x) { return equal(abs(x), infinity_like(x)); }
Formula is_pos_inf(Formula x) { return equal(x, infinity_like(x)); }
Formula is_neg_inf(Formula x) { return is_pos_inf(-x); }
Formula square(Formula x) { return x * x; }

Formula real_part(Formula x) { return x; }
Formula imaginary_part(Formula x) {
  return {x.builder, x.builder->broadcast_to(x.builder->scalar(x.dtype(), 0), x.type().shape)};
}

Formula logistic(Formula x) {
  const Formula one{x.builder, x.builder->scalar(x.dtype(), 1)};
  return one / (one + exp(-x));
}

Value compare(const Conversion& c) {
  static const std::map<std::string_view, std::string_view> kOps = {
      {"EQ", "eq"}, {"NE", "ne"}, {"LT", "lt"}, {"LE", "le"}, {"GT", "gt"}, {"GE", "ge"}};
  const Token direction = c.enumerator("comparison_direction");
  const auto found = kOps.find(direction.text);
  if (found == kOps.end()) {
    fail_at(direction.location, "expected EQ, NE, LT, LE, GT or GE, found {}", direction);
  }
  if (!c.has("compare_type") || c.enumerator("compare_type").text != "TOTALORDER") {
    return c.add(found->second);
  }
  const std::vector<Formula> x = operands_in(kFloats, c);
  return formulas::call(found->second, {total_order_key(x[0]), total_order_key(x[1])}).value;
}

// The condition of a select and the bounds of a clamp may be scalars.
Value select(const Conversion& c) { return c.builder.op("select", c.operands); }

Value clamp(const Conversion& c) {
  return c.builder.op("min", {c.builder.op("max", {c.operands[1], c.operands[0]}), c.operands[2]});
}

// In f64 the product of narrower floats is exact, whether or not the target fuses it.
Value multiply_add(const Conversion& c) {
  const std::vector<Formula> x = operands_in(kFloats, c);
  const auto wide = [&](size_t i) { return x[i].as(DType::F64); };
  return formulas::call("fma", {wide(0), wide(1), wide(2)}).as(x[0].dtype()).value;
}

Value convert_elements(const Conversion& c) {
  return Formula{&c.builder, c.operands[0]}.as(c.results[0].dtype).value;
}

Value bitcast_convert(const Conversion& c) {
  return reinterpret(Formula{&c.builder, c.operands[0]}, c.results[0].dtype).value;
}

Value lose_precision(const Conversion& c) {
  const Formula x = operands_in(kFloats, c)[0];
  return reduce_precision(x, c.integer("exponent_bits"), c.integer("mantissa_bits")).value;
}

Value constant_like(const Conversion& c) {
  const Scalar value = c.lexer.read_at(
      c.attribute("value"), [&] { return parse_literal(c.lexer).as(c.results[0].dtype); });
  return c.builder.broadcast_to(c.builder.constant(Tensor::filled(value)), c.operand_type(0).shape);
}

// As in NumPy, unless `broadcast_dimensions` says where those of the lower rank go.
std::vector<Value> broadcast_operands(const Conversion& c) {
  std::vector<Value> operands = c.operands;
  size_t rank = 0;
  for (size_t i = 0; i < operands.size(); ++i) rank = std::max(rank, c.operand_type(i).rank());
  for (Value& operand : operands) {
    const Shape own = c.builder.type_of(operand).shape;
    if (own.size() == rank || !c.has("broadcast_dimensions")) continue;
    const Extents dims = c.integers("broadcast_dimensions");
    Shape shape(rank, 1);
    for (size_t d = 0; d < std::min(own.size(), dims.size()); ++d) {
      if (dims[d] >= 0 && dims[d] < std::ssize(shape)) shape[dims[d]] = own[d];
    }
    operand = c.builder.op("broadcast", {operand}, {{"shape", shape}, {"dims", to_shape(dims)}});
  }
  Shape shape(rank, 1);
  for (const Value operand : operands) {
    const Shape own = c.builder.type_of(operand).shape;
    for (size_t d = 0; d < own.size(); ++d) {
      if (own[d] != 1) shape[rank - own.size() + d] = own[d];
    }
  }
  for (Value& operand : operands) operand = c.builder.broadcast_to(operand, shape);
  return operands;
}

// Each of these has a twin in chlo that broadcasts, such as `chlo.broadcast_add`.
struct RegisterWithTwins {
  RegisterWithTwins(std::initializer_list<Converter> list) {
    for (const Converter& plain : list) {
      const auto twin = [convert = plain.convert](Conversion c) {
        c.operands = broadcast_operands(c);
        return convert(c);
      };
      const std::string name = "chlo.broadcast_" + plain.op.substr(plain.op.find('.') + 1);
      const RegisterConverters both{plain, {name, plain.operands, twin}};
    }
  }
};

const RegisterWithTwins kRegisterWithTwins{
    {"chlo.next_after", 2, exact(kFloats, formulas::next_after)},
    {"chlo.polygamma", 2, real(formulas::polygamma)},
    {"chlo.zeta", 2, real(formulas::zeta)},
    {"stablehlo.add", 2, primitive("add", "or")},
    {"stablehlo.and", 2, primitive("and")},
    {"stablehlo.atan2", 2, primitive("atan2")},
    {"stablehlo.compare", 2, compare},
    {"stablehlo.divide", 2, primitive("div")},
    {"stablehlo.maximum", 2, primitive("max", "or")},
    {"stablehlo.minimum", 2, primitive("min", "and")},
    {"stablehlo.multiply", 2, primitive("mul", "and")},
    {"stablehlo.or", 2, primitive("or")},
    {"stablehlo.power", 2, primitive("pow")},
    {"stablehlo.remainder", 2, primitive("rem")},
    {"stablehlo.select", 3, select},
    {"stablehlo.shift_left", 2, primitive("shift_left")},
    {"stablehlo.shift_right_arithmetic", 2, exact(kIntegers, formulas::shift_right_arithmetic)},
    {"stablehlo.shift_right_logical", 2, exact(kIntegers, formulas::shift_right_logical)},
    {"stablehlo.subtract", 2, primitive("sub")},
    {"stablehlo.xor", 2, primitive("xor")},
};

const RegisterConverters kRegister{
    {"chlo.acos", 1, real(formulas::acos)},
    {"chlo.acosh", 1, real(formulas::acosh)},
    {"chlo.asin", 1, real(formulas::asin)},
    {"chlo.asinh", 1, real(formulas::asinh)},
    {"chlo.atan", 1, real(formulas::atan)},
    {"chlo.atanh", 1, real(formulas::atanh)},
    {"chlo.bessel_i1e", 1, real(formulas::bessel_i1e)},
    {"chlo.constant_like", 1, constant_like},
    {"chlo.cosh", 1, real(formulas::cosh)},
    {"chlo.digamma", 1, real(formulas::digamma)},
    {"chlo.erf", 1, primitive("erf")},
    {"chlo.erf_inv", 1, real(formulas::erf_inv)},
    {"chlo.erfc", 1, primitive("erfc")},
    {"chlo.is_inf", 1, exact(kFloats, is_inf)},
    {"chlo.is_neg_inf", 1, exact(kFloats, is_neg_inf)},
    {"chlo.is_pos_inf", 1, exact(kFloats, is_pos_inf)},
    {"chlo.lgamma", 1, primitive("lgamma")},
    {"chlo.mulhi", 2, exact(kIntegers, formulas::multiply_high)},
    {"chlo.sinh", 1, real(formulas::sinh)},
    {"chlo.square", 1, exact(kNumbers, square)},
    {"chlo.tan", 1, primitive("tan")},
    {"stablehlo.abs", 1, primitive("abs")},
    {"stablehlo.bitcast_convert", 1, bitcast_convert},
    {"stablehlo.cbrt", 1, primitive("cbrt")},
    {"stablehlo.ceil", 1, primitive("ceil")},
    {"stablehlo.clamp", 3, clamp},
    {"stablehlo.convert", 1, convert_elements},
    {"stablehlo.cosine", 1, primitive("cos")},
    {"stablehlo.count_leading_zeros", 1, primitive("leading_zeros")},
    {"stablehlo.exponential", 1, primitive("exp")},
    {"stablehlo.exponential_minus_one", 1, primitive("expm1")},
    {"stablehlo.floor", 1, primitive("floor")},
    {"stablehlo.fma", 3, multiply_add},
    {"stablehlo.imag", 1, exact(kFloats, imaginary_part)},
    {"stablehlo.is_finite", 1, exact(kFloats, is_finite)},
    {"stablehlo.log", 1, primitive("log")},
    {"stablehlo.log_plus_one", 1, primitive("log1p")},
    {"stablehlo.logistic", 1, real(logistic)},
    {"stablehlo.negate", 1, primitive("neg")},
    {"stablehlo.not", 1, primitive("not")},
    {"stablehlo.popcnt", 1, primitive("popcount")},
    {"stablehlo.real", 1, exact(kFloats, real_part)},
    {"stablehlo.reduce_precision", 1, lose_precision},
    {"stablehlo.round_nearest_afz", 1, real(formulas::round_half_away)},
    {"stablehlo.round_nearest_even", 1, primitive("round_even")},
    {"stablehlo.rsqrt", 1, primitive("rsqrt")},
    {"stablehlo.sign", 1, exact(kNumbers, formulas::sign)},
    {"stablehlo.sine", 1, primitive("sin")},
    {"stablehlo.sqrt", 1, primitive("sqrt")},
    {"stablehlo.tan", 1, primitive("tan")},
    {"stablehlo.tanh", 1, primitive("tanh")},
};

}  // namespace
}  // namespace meshloom::stablehlo
