// Reads the type or attribute that begins at the lexer's next token.
#pragma once

#include "core/lexer.h"
#include "relax_like/ir.h"

namespace meshloom::stablehlo {

// The tensors in a type: the leaves of a tuple, and none for a token. An unknown size is the symbol
// `?`, which stands for nothing in particular.
std::vector<Type> parse_leaves(Lexer& lexer);
bool has_unknown_size(const Type& type);

// What parse_leaves would refuse: "the element type 'complex'".
std::vector<std::string> unsupported_in(Lexer& lexer);

// `dense<...>`. The tensor is a scalar if the text gives one element for all.
Tensor parse_dense(Lexer& lexer, const Type& type);

// `[1, 2]`, `array<i64: 1, 2>` or `dense<[1, 2]> : tensor<2xi64>`. Rows are joined, and a bool is 0
// or 1.
Extents parse_integer_list(Lexer& lexer);

// `LT` or `#stablehlo<comparison_direction LT>`
Token parse_enumerator(Lexer& lexer);

}  // namespace meshloom::stablehlo
