#include "core/lexer.h"

#include <gtest/gtest.h>

#include <random>

#include "core/literal.h"
#include "core/sym_int_parser.h"

namespace meshloom {
namespace {

// Each token as `text@line:column`, or the error.
std::string scan(std::string_view bytes) {
  try {
    std::vector<std::string> tokens;
    for (Lexer lexer(bytes, "f"); !lexer.at(Token::Kind::End);) {
      const Token token = lexer.next();
      tokens.push_back(
          fmt::format("{}@{}:{}", token.text, token.location.line, token.location.column));
    }
    return join(tokens, " ");
  } catch (const Error& error) {
    return error.what();
  }
}

std::string to_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

Scalar read_scalar(std::string_view text, DType dtype) {
  Lexer lexer(text, "f");
  const Scalar value = parse_literal(lexer).as(dtype);
  lexer.expect_end();
  return value;
}

SymInt read_sym_int(std::string_view text) {
  Lexer lexer(text, "f");
  SymInt value = parse_sym_int(lexer, [](const Token&) {});
  lexer.expect_end();
  return value;
}

std::string sym_int_error(std::string_view text) {
  try {
    return "no error: " + read_sym_int(text).str();
  } catch (const Error& error) {
    return error.what();
  }
}

SymInt random_sym_int(std::mt19937_64& random, int depth) {
  if (depth == 0) {
    if (random() % 3 == 0) return static_cast<int64_t>(random() % 17) - 8;
    return SymInt::symbol(std::array{"n", "max", "%i"}[random() % 3]);
  }
  const SymInt a = random_sym_int(random, depth - 1);
  const SymInt b = random_sym_int(random, depth - 1);
  const SymInt divisor =
      random() % 3 == 0 ? SymInt::symbol("n") : static_cast<int64_t>(1 + random() % 8);
  switch (random() % 8) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return a * b;
    case 3: return floordiv(a, divisor);
    case 4: return mod(a, divisor);
    case 5: return min(a, b);
    case 6: return max(a, b);
    default: return pick(a, {4, -2, 10});
  }
}

TEST(Lexer, SplitsTokens) {
  EXPECT_EQ(scan(R"(%h.0=ccl.sum(@"a b",1.5e-3)->0x1F<=-2)"),
            R"(%h.0@1:1 =@1:5 ccl.sum@1:6 (@1:13 @"a b"@1:14 ,@1:20 1.5e-3@1:21 )@1:27 ->@1:28 )"
            "0x1F@1:30 <=@1:34 -@1:36 2@1:37");
}

TEST(Lexer, CountsLinesOfEveryEndingAndColumnsInCharacters) {
  EXPECT_EQ(scan("\xef\xbb\xbf"
                 "a // größe\r\n\tb\r\"é\" c\nd"),
            "a@1:1 b@2:2 \"é\"@3:1 c@3:5 d@4:1");
}

TEST(Lexer, ReadsUtf16WithOrWithoutAMark) {
  for (const bool big_endian : {false, true}) {
    for (const std::u16string mark : {u"", u"\ufeff"}) {
      EXPECT_EQ(scan(to_bytes(mark + u"a // 权重\r\n\"é权😀\" b", big_endian)),
                "a@1:1 \"é权😀\"@2:1 b@2:7");
    }
  }
}

TEST(Lexer, LocatesWhatIsNotAToken) {
  EXPECT_EQ(scan("a\n \"open\nb"), "f:2:2: expected a closing quote, found the end of the line");
  EXPECT_EQ(scan("a ~"), "f:1:3: expected a token, found the character '~'");
  EXPECT_EQ(scan("% x"), "f:1:1: expected a name after '%', found \" \"");
  EXPECT_EQ(scan("a − b"),
            "f:1:3: expected printable ASCII outside comments and quotes, found the byte 0xE2");
  EXPECT_EQ(scan("ML\xefR\x0d"), "f:1:1: expected text, found MLIR bytecode");
  EXPECT_TRUE(scan(R"("\q")").starts_with("f:1:1: expected \\\","));
}

TEST(Lexer, QuotingKeepsEveryByte) {
  std::string bytes;
  for (int c = 0; c < 256; ++c) bytes += static_cast<char>(c);
  const std::string quoted = quote(bytes);
  EXPECT_EQ(Lexer(quoted, "f").peek().value(), bytes);
  EXPECT_EQ(join(std::array{"h.0", "", "0", "_", "a-b"}, " ", spell), R"(h.0 "" "0" "_" "a-b")");
}

TEST(Literal, PrintsTheShortestDecimal) {
  EXPECT_EQ(print(Scalar::from_double(DType::F32, 0.1)), "0.1");
  EXPECT_EQ(print(Scalar::from_double(DType::BF16, 0.1)), "0.1");
  EXPECT_EQ(print(Scalar::from_double(DType::F16, 100)), "100.0");
  EXPECT_EQ(print(Scalar::from_double(DType::F64, -0.0)), "-0.0");
  EXPECT_EQ(print(Scalar::lowest(DType::F32)), "-inf");
  EXPECT_EQ(print(Scalar{DType::F32, 0x7fc00000}), "nan");
  EXPECT_EQ(print(Scalar{DType::F32, 0x7f800001}), "0x7f800001");
}

TEST(Literal, EveryNarrowValueKeepsItsBits) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::I16}) {
    for (uint64_t bits = 0; bits <= 0xffff; ++bits) {
      ASSERT_EQ(read_scalar(print(Scalar{dtype, bits}), dtype).bits, bits);
    }
  }
}

TEST(Literal, WideValuesKeepTheirBits) {
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::F32, DType::F64, DType::I64, DType::U64}) {
    std::vector<Scalar> values{Scalar::lowest(dtype), Scalar::highest(dtype), {dtype, 1}};
    for (int i = 0; i < 20000; ++i)
      values.push_back({dtype, random() >> (64 - 8 * byte_width(dtype))});
    for (const Scalar value : values)
      ASSERT_EQ(read_scalar(print(value), dtype), value) << print(value);
  }
}

TEST(Literal, RefusesWhatTheTypeCannotHold) {
  const std::vector<std::pair<const char*, DType>> cases = {
      {"128", DType::I8},  {"-129", DType::I8},     {"-1", DType::U8},  {"1.5", DType::I32},
      {"1e6", DType::F16}, {"1e39", DType::F32},    {"2", DType::Bool}, {"true", DType::F32},
      {"inf", DType::I32}, {"0x10000", DType::BF16}};
  for (const auto& [text, dtype] : cases) EXPECT_THROW(read_scalar(text, dtype), Error) << text;
}

TEST(SymIntParser, FollowsArithmetic) {
  EXPECT_EQ(read_sym_int("-(n - 1) * 2 + ceildiv(n, 4)").str(), "-2 * n + floordiv(n + 3, 4) + 2");
}

TEST(SymIntParser, ReadsBackRandomExpressions) {
  std::mt19937_64 random(2);
  for (int i = 0; i < 3000; ++i) {
    const SymInt value = random_sym_int(random, 1 + i % 3);
    ASSERT_EQ(read_sym_int(value.str()).str(), value.str());
  }
}

TEST(SymIntParser, LocatesErrors) {
  EXPECT_EQ(sym_int_error("n + min(n)"), "f:1:5: min: expected 2 arguments, found 1");
  EXPECT_EQ(sym_int_error("n / 2"),
            "f:1:3: expected floordiv(a, b) or ceildiv(a, b) for a division, found '/'");
  EXPECT_TRUE(sym_int_error("1 + mod(n, 0)").starts_with("f:1:5: "));
  EXPECT_TRUE(sym_int_error("4294967296 * 4294967296").starts_with("f:1:1: "));
  EXPECT_EQ(sym_int_error(std::string(100000, '(')),
            "f:1:257: expected at most 256 levels of nesting, found '('");
}

}  // namespace
}  // namespace meshloom
