// How types, constants and scalar operations are spelled, in the subset that C and CUDA share.
// Whatever begins with `ml_` is a helper of the prelude.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tir/primitive.h"

namespace meshloom::source {

// One value, or one for each lane of a vector.
enum class Form : uint8_t { Scalar, Vector };

// An expression with no side effects.
struct Code {
  std::string text;
  bool is_compound = false;

  std::string operand() const { return is_compound ? "(" + text + ")" : text; }
};

// "f32" or "vf32". A bool is a "pred", and f16 and bf16 are their bits.
std::string type_name(DType dtype, Form form = Form::Scalar);
bool is_type_name(std::string_view word);
bool has_vector_form(DType dtype);

Code literal(Scalar value);
// `dtype` is that of the last argument. Not for conversions.
Code operate(tir::Prim prim, DType dtype, Form form, std::vector<Code> args);
Code convert(DType to, DType from, Form form, const Code& value);
Code bitcast(DType to, DType from, Form form, const Code& value);
Code splat(DType dtype, const Code& scalar);

}  // namespace meshloom::source
