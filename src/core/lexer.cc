#include "core/lexer.h"

#include <algorithm>
#include <array>
#include <memory>

namespace meshloom {
namespace {

using Kind = Token::Kind;

constexpr std::string_view kOpeners = "([{<";
constexpr std::string_view kClosers = ")]}>";
constexpr std::string_view kPunctuation = "()[]{}<>,:;=+-*/?!#^&|";
constexpr std::array<std::string_view, 5> kPairs = {"->", "<=", ">=", "==", "!="};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_hex(char c) { return hex_digit(c) >= 0; }
bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || is_digit(c) || c == '.' || c == '$'; }
bool is_printable(char c) { return c >= ' ' && c <= '~'; }
bool ends_line(char c) { return c == '\n' || c == '\r'; }

char char_at(std::string_view text, size_t i) { return i < text.size() ? text[i] : '\0'; }

size_t skip_while(std::string_view text, size_t i, bool (*matches)(char)) {
  while (i < text.size() && matches(text[i])) ++i;
  return i;
}

int count_characters(std::string_view utf8) {
  return static_cast<int>(std::ranges::count_if(utf8, [](char c) { return (c & 0xc0) != 0x80; }));
}

void append_utf8(std::string& text, uint32_t code) {
  static constexpr std::array<uint32_t, 4> kLead = {0x00, 0xc0, 0xe0, 0xf0};
  const int trailing = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(kLead[trailing] | (code >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | ((code >> (6 * i)) & 63));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t i) -> uint32_t {
    const auto first = static_cast<uint8_t>(char_at(bytes, i));
    const auto second = static_cast<uint8_t>(char_at(bytes, i + 1));
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    uint32_t code = unit(i);
    if ((code & 0xfc00) == 0xd800 && (unit(i + 2) & 0xfc00) == 0xdc00) {
      i += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(i) & 0x3ff);
    }
    append_utf8(text, code);
  }
  return text;
}

size_t number_length(std::string_view text) {
  if (text.starts_with("0x") && is_hex(char_at(text, 2))) return skip_while(text, 2, is_hex);
  size_t end = skip_while(text, 0, is_digit);
  if (char_at(text, end) == '.') end = skip_while(text, end + 1, is_digit);
  if (char_at(text, end) == 'e' || char_at(text, end) == 'E') {
    const char sign = char_at(text, end + 1);
    const size_t digits = end + (sign == '+' || sign == '-' ? 2 : 1);
    if (is_digit(char_at(text, digits))) end = skip_while(text, digits, is_digit);
  }
  return end;
}

size_t string_length(std::string_view text, const Location& where) {
  for (size_t i = 1; i < text.size() && !ends_line(text[i]); ++i) {
    if (text[i] == '"') return i + 1;
    if (text[i] != '\\') continue;
    const char escape = char_at(text, ++i);
    const bool named = escape == '"' || escape == '\\' || escape == 'n' || escape == 't';
    if (!named && !(is_hex(escape) && is_hex(char_at(text, i + 1)))) {
      fail_at(where, R"(expected \", \\, \n, \t or two hex digits after a backslash, found {})",
              quote(text.substr(i, 1)));
    }
  }
  fail_at(where, "expected a closing quote, found the end of the line");
}

// The kind and length of the token that begins `text`.
std::pair<Kind, size_t> classify(std::string_view text, const Location& where) {
  if (text.empty()) return {Kind::End, 0};
  const char first = text[0];
  if (starts_word(first)) return {Kind::Word, skip_while(text, 0, continues_word)};
  if (is_digit(first)) return {Kind::Number, number_length(text)};
  if (first == '"') return {Kind::String, string_length(text, where)};
  if (first == '%' || first == '@') {
    const size_t length = char_at(text, 1) == '"' ? 1 + string_length(text.substr(1), where)
                                                  : skip_while(text, 1, continues_word);
    if (length == 1) {
      fail_at(where, "expected a name after '{}', found {}", first, quote(text.substr(1, 1)));
    }
    return {first == '%' ? Kind::Local : Kind::Global, length};
  }
  if (std::ranges::find(kPairs, text.substr(0, 2)) != kPairs.end()) return {Kind::Punctuation, 2};
  if (kPunctuation.find(first) != std::string_view::npos) return {Kind::Punctuation, 1};
  if (is_printable(first)) fail_at(where, "expected a token, found the character '{}'", first);
  fail_at(where, "expected printable ASCII outside comments and quotes, found the byte 0x{:02X}",
          static_cast<uint8_t>(first));
}

}  // namespace

std::string Token::value() const {
  std::string_view rest = text.substr(kind == Kind::Local || kind == Kind::Global ? 1 : 0);
  if (!rest.starts_with('"')) return std::string(rest);
  rest = rest.substr(1, rest.size() - 2);
  std::string plain;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (rest[i] != '\\') {
      plain += rest[i];
    } else if (const char escape = rest[++i]; is_hex(escape)) {
      plain += static_cast<char>(16 * hex_digit(escape) + hex_digit(rest[++i]));
    } else if (escape == 'n' || escape == 't') {
      plain += escape == 'n' ? '\n' : '\t';
    } else {
      plain += escape;
    }
  }
  return plain;
}

std::string Token::str() const {
  constexpr size_t kShown = 60;
  if (kind == Kind::End) return "the end of the text";
  std::string shown;
  for (const char c : text.substr(0, kShown)) {
    shown += is_printable(c) ? std::string(1, c) : fmt::format("\\{:02X}", static_cast<uint8_t>(c));
  }
  if (text.size() > kShown) shown += "...";
  return kind == Kind::Local || kind == Kind::Global || kind == Kind::String ? shown
                                                                             : "'" + shown + "'";
}

Lexer::Nesting::Nesting(Lexer& lexer) : lexer_(lexer) {
  if (lexer.nesting_ == kMaxNesting) {
    lexer.expected(fmt::format("at most {} levels of nesting", kMaxNesting));
  }
  ++lexer.nesting_;
}

Lexer::Lexer(std::string_view bytes, std::string file) : text_(bytes) {
  const Location start{std::make_shared<const std::string>(std::move(file)), 1, 1};
  if (bytes.starts_with("ML\xefR")) fail_at(start, "expected text, found MLIR bytecode");
  // With no mark, UTF-16 shows in the zero half of its first character, which is ASCII.
  if (bytes.size() >= 2) {
    const bool big_endian = bytes.starts_with("\xfe\xff") || bytes[0] == '\0';
    if (big_endian || bytes.starts_with("\xff\xfe") || bytes[1] == '\0') {
      converted_ = from_utf16(bytes, big_endian);
      text_ = converted_;
    }
  }
  current_ = scan(text_.starts_with("\xef\xbb\xbf") ? 3 : 0, start);
}

Token Lexer::scan(size_t offset, Location location) const {
  std::string_view rest = text_.substr(offset);
  while (!rest.empty()) {
    size_t length = 1;
    if (ends_line(rest[0])) {
      length = rest.starts_with("\r\n") ? 2 : 1;
      ++location.line;
      location.column = 1;
    } else if (rest.starts_with("//")) {
      length = skip_while(rest, 0, [](char c) { return !ends_line(c); });
      location.column += count_characters(rest.substr(0, length));
    } else if (rest[0] == ' ' || rest[0] == '\t') {
      ++location.column;
    } else {
      break;
    }
    rest.remove_prefix(length);
  }
  const auto [kind, length] = classify(rest, location);
  return {kind, rest.substr(0, length), std::move(location)};
}

Token Lexer::after(const Token& token) const {
  Location location = token.location;
  location.column += count_characters(token.text);
  return scan(token.text.data() - text_.data() + token.text.size(), std::move(location));
}

Token Lexer::next() { return std::exchange(current_, after(current_)); }

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Lexer::expected(std::string_view what) const {
  fail_at(current_.location, "expected {}, found {}", what, current_);
}

Token Lexer::expect(std::string_view text) {
  if (!at(text)) expected(fmt::format("'{}'", text));
  return next();
}

Token Lexer::expect(Kind kind, std::string_view what) {
  if (!at(kind)) expected(what);
  return next();
}

Token Lexer::expect_name(std::string_view what) {
  return at(Kind::String) ? next() : expect(Kind::Word, what);
}

void Lexer::expect_end() const {
  if (!at(Kind::End)) expected("the end of the text");
}

void Lexer::skip_group() {
  const size_t which = current_.text.size() == 1 ? kOpeners.find(current_.text) : kOpeners.size();
  if (which >= kOpeners.size()) expected("an opening bracket");
  const Token open = next();
  const std::string_view close = kClosers.substr(which, 1);
  for (int64_t depth = 1; depth > 0; next()) {
    if (at(Kind::End))
      expected(fmt::format("'{}' for the {} on line {}", close, open, open.location.line));
    if (at(open.text)) ++depth;
    if (at(close)) --depth;
  }
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted +=
        is_printable(c) ? std::string(1, c) : fmt::format("\\{:02X}", static_cast<uint8_t>(c));
  }
  return quoted + '"';
}

std::string spell(std::string_view name) {
  const bool is_word = starts_word(char_at(name, 0)) && std::ranges::all_of(name, continues_word);
  return is_word && name != "_" ? std::string(name) : quote(name);
}

int hex_digit(char c) {
  if (is_digit(c)) return c - '0';
  if (c >= 'a' && c <= 'f') return c - 'a' + 10;
  if (c >= 'A' && c <= 'F') return c - 'A' + 10;
  return -1;
}

}  // namespace meshloom
