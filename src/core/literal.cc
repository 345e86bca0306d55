#include "core/literal.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

namespace meshloom {
namespace {

template <typename Number, typename... Base>
std::optional<Number> from_text(std::string_view text, Base... base) {
  Number number{};
  const auto [end, status] =
      std::from_chars(text.data(), text.data() + text.size(), number, base...);
  if (status != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

uint64_t top_bit(DType dtype) { return uint64_t{1} << (8 * byte_width(dtype) - 1); }

std::optional<Scalar> to_bits(std::string_view digits, DType dtype) {
  const auto bits = from_text<uint64_t>(digits, 16);
  if (!bits || (dtype == DType::Bool ? *bits > 1 : *bits / 2 >= top_bit(dtype)))
    return std::nullopt;
  return Scalar{dtype, *bits};
}

std::optional<Scalar> to_float(std::string_view text, bool negative, DType dtype) {
  // An f32 is read as one: by way of a double it would be rounded twice.
  const std::optional<double> value =
      dtype == DType::F32 ? std::optional<double>(from_text<float>(text)) : from_text<double>(text);
  if (!value) return std::nullopt;
  Scalar scalar = Scalar::from_double(dtype, *value);
  if (std::isinf(scalar.to_double()) && !std::isinf(*value)) return std::nullopt;
  if (negative) scalar.bits |= top_bit(dtype);
  return scalar;
}

std::optional<Scalar> to_integer(std::string_view text, bool negative, DType dtype) {
  const auto magnitude = from_text<uint64_t>(text);
  // The bits of the lowest value are also its magnitude.
  const uint64_t limit = (negative ? Scalar::lowest(dtype) : Scalar::highest(dtype)).bits;
  if (!magnitude || *magnitude > limit) return std::nullopt;
  return Scalar::from_int(dtype, static_cast<int64_t>(negative ? 0 - *magnitude : *magnitude));
}

std::optional<Scalar> to_scalar(std::string_view text, bool negative, DType dtype) {
  if (text.starts_with("0x")) return negative ? std::nullopt : to_bits(text.substr(2), dtype);
  if (dtype == DType::Bool && !negative && (text == "true" || text == "false")) {
    return Scalar::from_int(dtype, text == "true" ? 1 : 0);
  }
  return is_float(dtype) ? to_float(text, negative, dtype) : to_integer(text, negative, dtype);
}

std::string shortest_decimal(Scalar value) {
  const double exact = value.to_double();
  if (value.dtype == DType::F64) return fmt::format("{}", exact);
  if (value.dtype == DType::F32) return fmt::format("{}", static_cast<float>(exact));
  for (int digits = 1;; ++digits) {
    const double rounded = from_text<double>(fmt::format("{:.{}g}", exact, digits)).value_or(0);
    if (Scalar::from_double(value.dtype, rounded) == value) return fmt::format("{}", rounded);
  }
}

}  // namespace

bool Literal::is_integer() const {
  return token.text.starts_with("0x") ||
         token.text.find_first_not_of("0123456789") == std::string_view::npos;
}

Scalar Literal::as(DType dtype) const {
  if (const auto value = to_scalar(token.text, negative, dtype)) return *value;
  fail_at(token.location, "expected a value of type {}, found {}{}", name_of(dtype),
          negative ? "minus " : "", token);
}

bool is_literal_word(std::string_view word) {
  return word == "true" || word == "false" || word == "inf" || word == "nan";
}

Literal parse_literal(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  if (!lexer.at(Token::Kind::Number) && !is_literal_word(lexer.peek().text)) {
    lexer.expected("a number");
  }
  return {lexer.next(), negative};
}

int64_t parse_integer(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  return Literal{lexer.expect(Token::Kind::Number, "an integer"), negative}.as(DType::I64).to_int();
}

Extents parse_integers(Lexer& lexer) {
  Extents integers;
  lexer.list("[", "]", [&] { integers.push_back(parse_integer(lexer)); });
  return integers;
}

DType parse_dtype(Lexer& lexer) {
  const std::optional<DType> dtype = parse_dtype(lexer.peek().text);
  if (!dtype) lexer.expected("an element type such as f32, bf16, i32 or bool");
  lexer.next();
  return *dtype;
}

std::string parse_hex_bytes(Lexer& lexer) {
  const std::string_view text = lexer.peek().text;
  const char* const what = "\"0x\" and pairs of hex digits";
  if (!text.starts_with("\"0x")) lexer.expected(what);
  std::string bytes;
  bytes.reserve(text.size() / 2);
  for (size_t i = 3; i + 1 < text.size(); i += 2) {
    if (hex_digit(text[i]) < 0 || hex_digit(text[i + 1]) < 0) lexer.expected(what);
    bytes += static_cast<char>(16 * hex_digit(text[i]) + hex_digit(text[i + 1]));
  }
  lexer.next();
  return bytes;
}

std::string print(Scalar value) {
  if (value.dtype == DType::Bool) return value.bits != 0 ? "true" : "false";
  if (is_signed_integer(value.dtype)) return std::to_string(value.to_int());
  if (is_integer(value.dtype)) return std::to_string(value.bits);
  if (std::isnan(value.to_double())) {
    const Scalar plain = Scalar::from_double(value.dtype, std::numeric_limits<double>::quiet_NaN());
    return value == plain ? "nan" : fmt::format("{:#x}", value.bits);
  }
  const std::string text = shortest_decimal(value);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

}  // namespace meshloom
