// What the compositions are written with.
#pragma once

#include "relax_like/builder.h"

namespace meshloom {

using Operands = std::vector<Value>;

inline bool is_set(const OpCall& call, std::string_view flag) {
  return call.has(flag) && call.integer(flag) != 0;
}

inline double number_or(const OpCall& call, std::string_view name, double otherwise) {
  return call.has(name) ? call.attr<double>(name) : otherwise;
}

// `name` applied to `x` and a number.
inline Value with_number(Builder& b, std::string_view name, Value x, double number) {
  return b.op(name, {x, b.scalar(b.type_of(x).dtype, number)});
}

inline Value converted(Builder& b, Value x, DType dtype) {
  return b.type_of(x).dtype == dtype ? x : b.op("convert", {x}, {{"dtype", dtype}});
}

// Floats in the type in which their sums are formed.
inline Value widened(Builder& b, Value x) {
  const Type type = b.type_of(x);
  if (!is_float(type.dtype)) fail("expected floats, got {}", type.plain());
  return converted(b, x, accumulator_of(type.dtype));
}

// A size, which may be symbolic, as a scalar.
inline Value size_as(Builder& b, DType dtype, const SymInt& size) {
  if (size.is_constant())
    return b.constant(Tensor::filled(Scalar::from_int(dtype, size.constant())));
  const auto element = [&](const Shape&) { return tir::cast(dtype, tir::index(size)); };
  return b.call_kernel(tir::block_kernel("size", {}, {}, element), {});
}

}  // namespace meshloom
