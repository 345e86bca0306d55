// Reads StableHLO with Shardy's annotations. What is covered is in docs/stablehlo.md.
//
// syntax.h turns the pretty and the generic form of an op into one record, and converters.h turns
// that record into nodes. scope.h walks the functions, and symbols.h finds their unknown sizes.
#pragma once

#include "core/lexer.h"
#include "relax_like/ir.h"

namespace meshloom::stablehlo {

// Whether a text with this first token is MLIR.
bool begins_with(const Token& first);

// Reads to the end of the text. Throws a located Error.
Module read(Lexer& lexer);

}  // namespace meshloom::stablehlo
