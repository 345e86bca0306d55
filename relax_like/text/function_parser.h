// Reads one function of meshloom text.
#pragma once

#include <map>
#include <string>

#include "core/lexer.h"
#include "relax_like/ir.h"
#include "relax_like/text/function_table.h"

namespace meshloom {

// All that a function may refer to.
struct Declarations {
  Module module;  // its meshes and symbols
  std::map<std::string, tir::KernelPtr> kernels;
  FunctionTable functions;
};

// Reads from the function's name to its closing brace. Symbols that its parameters introduce are
// added to the module.
FunctionPtr parse_function(Lexer& lexer, Declarations& declarations);

}  // namespace meshloom
