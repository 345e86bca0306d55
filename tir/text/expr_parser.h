// Reads the expressions of a kernel, and the pieces that statements share with them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/lexer.h"
#include "tir/kernel.h"
#include "tir/text/names.h"

namespace meshloom::tir {

// If the expression is a bare number, it has the type `context`.
Expr parse_expr(Lexer& lexer, Names& names, std::optional<DType> context = {});

Shape parse_indices(Lexer& lexer, const Names& names);  // `[%i + 1, n]`
Load parse_element(Lexer& lexer, const Names& names);   // `a[%i + 1, n]`

// These define the names that they read.
Iter parse_iter(Lexer& lexer, Names& names);        // `%i < n`
Binding parse_binding(Lexer& lexer, Names& names);  // `let %x = a[%i]`

}  // namespace meshloom::tir
