// Finds all that a program uses and the reader lacks, so that a user learns of it at once.
#pragma once

#include "relax_like/stablehlo/syntax.h"

namespace meshloom::stablehlo {

// Throws an Error with a located line for each op, custom call and type that is not supported.
void check_support(Lexer& lexer, const Program& program);

}  // namespace meshloom::stablehlo
