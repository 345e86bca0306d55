// Reads kernels from text. Names and types are checked here, and the rest by tir/verifier.h.
#pragma once

#include <string>
#include <string_view>

#include "tir/kernel.h"

namespace meshloom {
class Lexer;
}

namespace meshloom::tir {

// Reads a text that is exactly one kernel. Throws a located Error.
Kernel parse_kernel(std::string_view text, const std::string& file = "<kernel>");

// Reads the kernel that starts at the next token.
Kernel parse_kernel(Lexer& lexer);

}  // namespace meshloom::tir
