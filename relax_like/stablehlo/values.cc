#include "relax_like/stablehlo/values.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/literal.h"

namespace meshloom::stablehlo {
namespace {

using Kind = Token::Kind;

constexpr const char* kUnknown = "?";

std::optional<DType> element_type(std::string_view name) {
  if (name == "i1") return DType::Bool;
  if (name.starts_with("ui")) return parse_dtype("u" + std::string(name.substr(2)));
  return parse_dtype(name.substr(name.starts_with("si") ? 1 : 0));
}

// Bools come a byte each, or from older printers a bit each.
Tensor bools_from_bytes(const std::string& bytes, const Extents& shape) {
  Tensor tensor(DType::Bool, shape);
  const bool packed = std::ssize(bytes) != tensor.size();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, Scalar::from_int(DType::Bool, packed ? (bytes[i / 8] >> (i % 8)) & 1 : bytes[i]));
  }
  return tensor;
}

Tensor from_bytes(const std::string& bytes, DType dtype, const Extents& shape) {
  const int64_t size = std::ssize(bytes);
  const int64_t count = element_count(shape);
  if (dtype == DType::Bool && (size == count || size == (count + 7) / 8)) {
    return bools_from_bytes(bytes, shape);
  }
  if (size == byte_width(dtype)) {
    return dtype == DType::Bool ? bools_from_bytes(bytes, {})
                                : Tensor::filled(Scalar::load(dtype, bytes.data()));
  }
  if (size != count * byte_width(dtype)) {
    fail("expected {} bytes for {}[{}], found {}", count * byte_width(dtype), name_of(dtype),
         join(shape), size);
  }
  Tensor tensor(dtype, shape);
  std::memcpy(tensor.data(), bytes.data(), size);
  return tensor;
}

void parse_rows(Lexer& lexer, const Type& type, size_t d, std::vector<Scalar>& elements) {
  if (d == type.rank()) return elements.push_back(parse_literal(lexer).as(type.dtype));
  const Lexer::Nesting nesting(lexer);
  const Location where = lexer.peek().location;
  int64_t count = 0;
  lexer.list("[", "]", [&] {
    parse_rows(lexer, type, d + 1, elements);
    ++count;
  });
  if (type.shape[d] != count) {
    fail_at(where, "expected {} entries in dimension {} of {}, found {}", type.shape[d], d, type,
            count);
  }
}

Tensor parse_elements(Lexer& lexer, const Type& type) {
  const Extents shape = evaluate(type.shape, {});
  if (lexer.at(Kind::String)) return from_bytes(parse_hex_bytes(lexer), type.dtype, shape);
  if (lexer.at(">") && element_count(shape) == 0) return {type.dtype, shape};
  if (!lexer.at("[")) return Tensor::filled(parse_literal(lexer).as(type.dtype));
  std::vector<Scalar> elements;
  parse_rows(lexer, type, 0, elements);
  Tensor tensor(type.dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, elements[i]);
  return tensor;
}

// Takes `2x?x` away from `2x?xf32`.
Shape take_shape(std::string_view& text) {
  const std::string_view whole = text;
  Shape shape;
  Extents known;
  while (text.find_first_of("0123456789?") == 0) {
    const std::string_view size = text.substr(0, text.find('x'));
    int64_t& value = known.emplace_back(1);
    const auto [end, status] = std::from_chars(size.begin(), size.end(), value);
    if (size == text || (size != kUnknown && (status != std::errc() || end != size.end()))) {
      fail("expected a type such as tensor<2x3xf32>, found tensor<{}>", whole);
    }
    shape.push_back(size == kUnknown ? SymInt::symbol(kUnknown) : value);
    text.remove_prefix(size.size() + 1);
  }
  element_count(known);
  return shape;
}

struct TypeReader {
  Lexer& lexer;
  std::vector<Type> leaves;
  std::vector<std::string> unsupported;

  void read() {
    const Lexer::Nesting nesting(lexer);
    if (lexer.accept("tuple")) return lexer.list("<", ">", [&] { read(); });
    if (lexer.at("tensor")) return read_tensor();
    std::string name = lexer.accept("!") ? "!" : "";
    name += lexer.expect(Kind::Word, "a type").text;
    if (name != "!stablehlo.token" && name != "!mhlo.token")
      unsupported.push_back("the type " + name);
    if (lexer.at("<")) lexer.skip_group();
  }

  void read_tensor() {
    const Location where = lexer.next().location;
    const Token open = lexer.expect("<");
    // `2x3xf32` comes as several tokens, cut in places that mean nothing.
    std::string text;
    while (lexer.at(Kind::Word) || lexer.at(Kind::Number) || lexer.at("?") || lexer.at("*") ||
           lexer.at("!")) {
      text += lexer.next().text;
    }
    std::string_view rest = text;
    Type type{.shape = located_at(where, [&] { return take_shape(rest); })};
    const std::optional<DType> dtype = element_type(rest);
    // A bound on a dimension says nothing about a program's values.
    if (dtype && (!lexer.accept(",") || lexer.followed_by("stablehlo.bounds") ||
                  lexer.followed_by("mhlo.type_extensions"))) {
      if (!lexer.at("#") && !lexer.at(">")) lexer.expected("'>'");
      type.dtype = *dtype;
      leaves.push_back(std::move(type));
    } else if (dtype || rest.starts_with('*')) {
      unsupported.emplace_back(dtype ? "a tensor with an encoding" : "a tensor of unknown rank");
    } else {
      unsupported.push_back(fmt::format("the element type '{}'", rest));
    }
    lexer.seek(open);
    lexer.skip_group();
  }
};

Extents parse_dense_integers(Lexer& lexer) {
  constexpr int64_t kMaxEntries = 1 << 16;  // such lists are as long as a rank
  const Token start = lexer.next();
  lexer.skip_group();
  lexer.expect(":");
  if (!lexer.at("tensor")) lexer.expected("a tensor type");
  const Type type = parse_leaves(lexer)[0];
  const int64_t count = product(type.shape).constant();
  if (is_float(type.dtype) || has_unknown_size(type) || count > kMaxEntries) {
    fail_at(start.location, "expected a short list of integers, found {}", type);
  }
  lexer.seek(start);
  const Tensor tensor = parse_dense(lexer, type);
  Extents integers(count);
  for (int64_t i = 0; i < std::ssize(integers); ++i)
    integers[i] = tensor.at(i % tensor.size()).to_int();
  return integers;
}

void parse_nested(Lexer& lexer, Extents& integers) {
  const Lexer::Nesting nesting(lexer);
  if (lexer.at("[")) return lexer.list("[", "]", [&] { parse_nested(lexer, integers); });
  integers.push_back(lexer.accept("true") ? 1 : lexer.accept("false") ? 0 : parse_integer(lexer));
}

}  // namespace

bool has_unknown_size(const Type& type) {
  return std::ranges::any_of(type.shape, [](const SymInt& size) { return size.uses(kUnknown); });
}

std::vector<Type> parse_leaves(Lexer& lexer) {
  const Location where = lexer.peek().location;
  TypeReader reader{lexer};
  reader.read();
  if (!reader.unsupported.empty()) fail_at(where, "{} is not supported", reader.unsupported[0]);
  return std::move(reader.leaves);
}

std::vector<std::string> unsupported_in(Lexer& lexer) {
  TypeReader reader{lexer};
  reader.read();
  return std::move(reader.unsupported);
}

Tensor parse_dense(Lexer& lexer, const Type& type) {
  if (lexer.at("dense_resource")) {
    fail_at(lexer.peek().location,
            "a constant whose elements are left out of the text is not supported");
  }
  const Location where = lexer.expect("dense").location;
  lexer.expect("<");
  Tensor tensor = located_at(where, [&] { return parse_elements(lexer, type); });
  lexer.expect(">");
  return tensor;
}

Extents parse_integer_list(Lexer& lexer) {
  if (lexer.at("dense")) return parse_dense_integers(lexer);
  Extents integers;
  if (!lexer.accept("array")) {
    parse_nested(lexer, integers);
    return integers;
  }
  lexer.expect("<");
  lexer.expect(Kind::Word, "an integer type");
  if (!lexer.at(">")) lexer.list(":", ">", [&] { parse_nested(lexer, integers); });
  return integers;
}

Token parse_enumerator(Lexer& lexer) {
  if (lexer.accept("#")) {
    lexer.expect(Kind::Word, "a dialect");
    lexer.expect("<");
    lexer.expect(Kind::Word, "the name of an enumeration");
  }
  return lexer.expect(Kind::Word, "an enumerator");
}

}  // namespace meshloom::stablehlo
