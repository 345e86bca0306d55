// Kernels as text, which tir/text/parser.h reads back. The syntax is in docs/text-format.md.
#pragma once

#include <string>

#include "tir/kernel.h"

namespace meshloom::tir {

std::string print(const Kernel& kernel);  // ends with a newline
std::string print(const Expr& expr);

}  // namespace meshloom::tir
