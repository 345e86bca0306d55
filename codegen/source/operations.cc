#include "codegen/source/operations.h"

#include <cmath>

#include "core/format.h"

namespace meshloom::source {
namespace {

using tir::Prim;

std::string with_point(const std::string& number) {
  return number.find_first_of(".e") == std::string::npos ? number + ".0" : number;
}

// Finite floats get the shortest decimal that has their bits.
std::string literal_text(Scalar value) {
  const DType dtype = value.dtype;
  if (is_narrow_float(dtype)) return fmt::format("{:#06x}", value.bits);
  if (is_float(dtype)) {
    const double number = value.to_double();
    if (!std::isfinite(number)) {
      return fmt::format("ml_{}_from_bits({:#x})", type_name(dtype), value.bits);
    }
    if (dtype == DType::F64) return with_point(fmt::format("{}", number));
    return with_point(fmt::format("{}", static_cast<float>(number))) + "f";
  }
  if (dtype == DType::U32) return fmt::format("{}u", value.bits);
  if (dtype == DType::U64) return fmt::format("{}ull", value.bits);
  // The magnitude of the lowest value has no literal of the same type.
  if (is_signed_integer(dtype) && value == Scalar::lowest(dtype)) {
    return fmt::format("{} - 1", value.to_int() + 1);
  }
  return std::to_string(value.to_int());
}

// The operator that has exactly the meaning of `prim`, if there is one.
const char* infix_for(Prim prim, DType dtype) {
  switch (prim) {
    case Prim::Add: return is_float(dtype) ? "+" : nullptr;
    case Prim::Sub: return is_float(dtype) ? "-" : nullptr;
    case Prim::Mul: return is_float(dtype) ? "*" : nullptr;
    case Prim::Div: return is_float(dtype) ? "/" : nullptr;
    case Prim::Max: return dtype == DType::Bool ? "|" : nullptr;
    case Prim::Min: return dtype == DType::Bool ? "&" : nullptr;
    case Prim::And: return "&";
    case Prim::Or: return "|";
    case Prim::Xor: return "^";
    case Prim::Eq: return "==";
    case Prim::Ne: return "!=";
    case Prim::Lt: return "<";
    case Prim::Le: return "<=";
    case Prim::Gt: return ">";
    case Prim::Ge: return ">=";
    default: return nullptr;
  }
}

bool is_narrow_integer(DType dtype) { return is_integer(dtype) && byte_width(dtype) < 4; }

bool counts_bits(Prim prim) { return prim == Prim::Popcount || prim == Prim::LeadingZeros; }

Code operate_in(DType wider, Prim prim, DType dtype, Form form, std::vector<Code> args) {
  for (Code& arg : args) arg = convert(wider, dtype, form, arg);
  const Code result = operate(prim, wider, form, std::move(args));
  return tir::is_comparison(prim) ? result : convert(dtype, wider, form, result);
}

// The type that a conversion goes through, so that it rounds as tir::evaluate does; `to` if none.
DType stepping_stone(DType to, DType from, Form form) {
  if (is_narrow_float(from)) return DType::F32;
  if (is_narrow_float(to) && byte_width(from) < 4) return DType::F32;
  if (form == Form::Vector && from != DType::I32) {
    if (is_narrow_integer(from) || (is_narrow_integer(to) && !is_float(from))) return DType::I32;
  }
  // An integer that f32 cannot hold is beyond the range of f16.
  if (to == DType::F16 && is_integer(from) && form == Form::Vector) return DType::F32;
  const bool is_exact_in_f64 = is_integer(from) && byte_width(from) == 4;
  return is_narrow_float(to) && is_exact_in_f64 && form == Form::Scalar ? DType::F64 : to;
}

}  // namespace

std::string type_name(DType dtype, Form form) {
  return fmt::format("{}{}", form == Form::Vector ? "v" : "",
                     dtype == DType::Bool ? "pred" : name_of(dtype));
}

bool is_type_name(std::string_view word) {
  if (word.starts_with('v')) word.remove_prefix(1);
  return word == "pred" || parse_dtype(word).has_value();
}

bool has_vector_form(DType dtype) { return byte_width(dtype) <= 4; }

Code literal(Scalar value) {
  const std::string text = literal_text(value);
  return {text, text.starts_with('-')};
}

Code operate(Prim prim, DType dtype, Form form, std::vector<Code> args) {
  const bool is_scalar = form == Form::Scalar;
  if (is_narrow_float(dtype) && prim != Prim::Select) {
    return operate_in(DType::F32, prim, dtype, form, std::move(args));
  }
  // A true lane is -1, which would sort below a false one.
  if (dtype == DType::Bool && tir::is_comparison(prim) && !is_scalar) {
    return operate_in(DType::I32, prim, dtype, form, std::move(args));
  }
  if (is_narrow_integer(dtype) && !is_scalar && !counts_bits(prim) && prim != Prim::Select) {
    return operate_in(DType::I32, prim, dtype, form, std::move(args));
  }
  const std::string first = args[0].operand();
  if (const char* infix = infix_for(prim, dtype)) {
    return {fmt::format("{} {} {}", first, infix, args[1].operand()), true};
  }
  if (prim == Prim::Select && is_scalar) {
    return {fmt::format("{} ? {} : {}", first, args[1].operand(), args[2].operand()), true};
  }
  if (prim == Prim::Neg && is_float(dtype)) return {"-" + first, true};
  if (prim == Prim::Not) {
    if (!is_scalar) return {"~" + first};
    return {dtype == DType::Bool ? "!" + first : fmt::format("({})~{}", type_name(dtype), first)};
  }
  return {fmt::format("ml_{}_{}({})", tir::info_of(prim).name, type_name(dtype, form),
                      join(args, ", ", [](const Code& arg) { return arg.text; }))};
}

Code convert(DType to, DType from, Form form, const Code& value) {
  if (to == from) return value;
  if (const DType stone = stepping_stone(to, from, form); stone != to) {
    return convert(to, stone, form, convert(stone, from, form, value));
  }
  if (to == DType::Bool) return {value.operand() + " != 0", true};
  const bool saturates = is_float(from) && is_integer(to);
  if (form == Form::Vector || saturates || is_narrow_float(to) || is_narrow_float(from)) {
    return {
        fmt::format("ml_{}_from_{}({})", type_name(to, form), type_name(from, form), value.text)};
  }
  return {fmt::format("({}){}", type_name(to), value.operand())};
}

// Narrow floats are their bits already. So are vectors, but for the sign of a narrow integer, which
// fills its lane.
Code bitcast(DType to, DType from, Form form, const Code& value) {
  if (form == Form::Vector && (is_narrow_integer(to) || is_narrow_integer(from))) {
    const auto bits_of = [](DType dtype) { return is_float(dtype) ? unsigned_of(dtype) : dtype; };
    return convert(bits_of(to), bits_of(from), form, value);
  }
  if (form == Form::Scalar && from >= DType::F32) {
    const Code bits{fmt::format("ml_bits_of_{}({})", type_name(from), value.text)};
    return convert(to, unsigned_of(from), form, bits);
  }
  if (form == Form::Scalar && to >= DType::F32) {
    return {fmt::format("ml_{}_from_bits({})", type_name(to), value.text)};
  }
  return {fmt::format("({}){}", type_name(to, form), value.operand())};
}

Code splat(DType dtype, const Code& scalar) {
  return {fmt::format("ml_splat_{}({})", type_name(dtype, Form::Vector), scalar.text)};
}

}  // namespace meshloom::source
