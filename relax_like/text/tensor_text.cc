#include "relax_like/text/tensor_text.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "core/literal.h"

namespace meshloom {
namespace {

constexpr int64_t kMaxListed = 64;

bool is_splat(const Tensor& tensor) {
  const int width = byte_width(tensor.dtype());
  return tensor.size() > 0 &&
         std::memcmp(tensor.data(), tensor.data() + width, tensor.bytes() - width) == 0;
}

std::string print_bytes(const Tensor& tensor) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "\"0x";
  text.reserve(2 * tensor.bytes() + 4);
  for (const std::byte byte : std::span(tensor.data(), tensor.bytes())) {
    text += kDigits[std::to_integer<size_t>(byte) / 16];
    text += kDigits[std::to_integer<size_t>(byte) % 16];
  }
  return text + '"';
}

std::string print_elements(const Tensor& tensor) {
  if (is_splat(tensor)) return print(tensor.at(0));
  if (tensor.size() > kMaxListed) return print_bytes(tensor);
  std::string text;
  for (int64_t i = 0; i < tensor.size(); ++i) text += (i > 0 ? ", " : "") + print(tensor.at(i));
  return text;
}

Tensor parse_bytes(Lexer& lexer, DType dtype, const Extents& shape) {
  lexer.expect("(");
  const std::string bytes = parse_hex_bytes(lexer);
  lexer.expect(")");
  if (const int64_t size = element_count(shape) * byte_width(dtype); std::ssize(bytes) != size) {
    fail("expected {} bytes for {}[{}], found {}", size, name_of(dtype), join(shape), bytes.size());
  }
  if (dtype == DType::Bool && std::ranges::any_of(bytes, [](char c) { return c != 0 && c != 1; })) {
    fail("expected 00 or 01 for each bool, found another byte");
  }
  Tensor tensor(dtype, shape);
  std::memcpy(tensor.data(), bytes.data(), bytes.size());
  return tensor;
}

Tensor parse_elements(Lexer& lexer, DType dtype, const Extents& shape) {
  std::vector<Scalar> elements;
  lexer.list("(", ")", [&] { elements.push_back(parse_literal(lexer).as(dtype)); });
  if (elements.size() == 1) return Tensor::filled(elements[0], shape);
  if (std::ssize(elements) != element_count(shape)) {
    fail("expected {} elements for {}[{}], or one to repeat, found {}", element_count(shape),
         name_of(dtype), join(shape), elements.size());
  }
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, elements[i]);
  return tensor;
}

}  // namespace

std::string print(const Tensor& tensor) {
  const std::string type =
      tensor.shape().empty() ? std::string(name_of(tensor.dtype())) : tensor.type_name();
  return type + "(" + print_elements(tensor) + ")";
}

Tensor parse_tensor(Lexer& lexer) {
  const Location where = lexer.peek().location;
  const DType dtype = parse_dtype(lexer);
  const Extents shape = lexer.at("[") ? parse_integers(lexer) : Extents{};
  const bool as_bytes = lexer.after(lexer.peek()).kind == Token::Kind::String;
  return located_at(where, [&] {
    return as_bytes ? parse_bytes(lexer, dtype, shape) : parse_elements(lexer, dtype, shape);
  });
}

}  // namespace meshloom
