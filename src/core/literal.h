// Numbers in text. Whatever `print` writes is read back with the same bits.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/dtype.h"
#include "core/lexer.h"
#include "core/tensor.h"

namespace meshloom {

// A number before it has a type: `-12`, `1.5e-3`, `inf`, `nan`, `true`, `false`, or the bits of an
// element in hex.
struct Literal {
  Token token;
  bool negative = false;

  bool is_integer() const;
  Scalar as(DType dtype) const;  // throws a located Error unless it is a value of that type
};

bool is_literal_word(std::string_view word);

Literal parse_literal(Lexer& lexer);
int64_t parse_integer(Lexer& lexer);
Extents parse_integers(Lexer& lexer);  // `[1, -2]`
DType parse_dtype(Lexer& lexer);

// The bytes that a String token gives as pairs of hex digits, after "0x".
std::string parse_hex_bytes(Lexer& lexer);

// The shortest decimal that identifies the value; hex for a NaN with a sign or a payload.
std::string print(Scalar value);

}  // namespace meshloom
