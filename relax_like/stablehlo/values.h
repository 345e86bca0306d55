// Reads the type or attribute that begins at the lexer's next token.
#pragma once

#include "core/lexer.h"
#include "relax_like/ir.h"

namespace meshloom::stablehlo {

Type parse_tensor_type(Lexer& lexer);  // with a constant shape

// `dense<...>`. The tensor is a scalar if the text gives one element for all.
Tensor parse_dense(Lexer& lexer, const Type& type);

// `[1, 2]`, `array<i64: 1, 2>` or `dense<[1, 2]> : tensor<2xi64>`. Rows are joined, and a bool is 0
// or 1.
Extents parse_integer_list(Lexer& lexer);

// `LT` or `#stablehlo<comparison_direction LT>`
Token parse_enumerator(Lexer& lexer);

}  // namespace meshloom::stablehlo
