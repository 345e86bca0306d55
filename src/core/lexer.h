// The tokens of meshloom text and of StableHLO, and the steps that all their parsers share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/error.h"

namespace meshloom {

// A token is also a position: a lexer can go back to it, or forward.
struct Token {
  enum class Kind : uint8_t {
    End,
    Word,    // f32, ccl.allreduce
    Number,  // 12, 1.5e-3, 0x7fc00000; a sign is a token of its own
    String,  // "text", with the escapes \" \\ \n \t and \0A
    Local,   // %x, %0, %"odd name"
    Global,  // @main, @"odd name"
    Punctuation,
  };

  Kind kind = Kind::End;
  std::string_view text;  // as written; lasts as long as the lexer
  Location location;      // columns count characters

  std::string value() const;  // the text without its '%' or '@', quotes and escapes
  std::string str() const;    // for messages
};

class Lexer {
 public:
  static constexpr int kMaxNesting = 256;

  // Counts one level of a parser's recursion while it lasts, so no text can exhaust the stack.
  class Nesting {
   public:
    explicit Nesting(Lexer& lexer);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --lexer_.nesting_; }

   private:
    Lexer& lexer_;
  };

  // `bytes` is UTF-8 or UTF-16, with or without a byte order mark, and must outlast the lexer.
  Lexer(std::string_view bytes, std::string file);
  Lexer(const Lexer&) = delete;
  Lexer& operator=(const Lexer&) = delete;

  const Token& peek() const { return current_; }
  Token after(const Token& token) const;
  Token next();
  void seek(Token token) { current_ = std::move(token); }

  bool at(std::string_view text) const { return current_.text == text; }
  bool at(Token::Kind kind) const { return current_.kind == kind; }
  bool followed_by(std::string_view text) const { return after(current_).text == text; }
  bool accept(std::string_view text);

  // These throw "expected `what`, found ..." at the next token.
  [[noreturn]] void expected(std::string_view what) const;
  Token expect(std::string_view text);
  Token expect(Token::Kind kind, std::string_view what);
  Token expect_name(std::string_view what);  // a word, or any text in quotes
  void expect_end() const;

  // Calls `item` for each entry of `open a, b, ... close`, which may be empty or end in a comma.
  template <typename Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (!at(close) && !accept(",")) expected(fmt::format("',' or '{}'", close));
    }
  }

  // From one of ( [ { < to past its partner. Other kinds of bracket are not counted.
  void skip_group();

  // Returns `read()` with the lexer at `start`, and then comes back.
  template <typename Read>
  auto read_at(const Token& start, const Read& read) {
    Token resume = std::exchange(current_, start);
    auto result = read();
    seek(std::move(resume));
    return result;
  }

 private:
  Token scan(size_t offset, Location location) const;

  std::string converted_;  // holds the text if it came as UTF-16
  std::string_view text_;
  Token current_;
  int nesting_ = 0;
};

// `text` as a String token, in printable ASCII.
std::string quote(std::string_view text);

// `name` as expect_name reads it, and as it follows '%' or '@': quoted unless it is a word. A lone
// `_` is quoted too, since it has a meaning of its own in a sharding.
std::string spell(std::string_view name);

int hex_digit(char c);  // its value, or -1

}  // namespace meshloom
