// Reads what SymInt::str() writes: sums and products of integers, names and calls.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/lexer.h"
#include "core/sym_int.h"

namespace meshloom {

// Sees each name that is read, a Word or a Local, and throws if it is not allowed there.
using NameCheck = std::function<void(const Token&)>;

SymInt parse_sym_int(Lexer& lexer, const NameCheck& check);
Shape parse_shape(Lexer& lexer, const NameCheck& check);  // `[n, 2 * m]`

// floordiv, ceildiv, mod, min, max and pick.
bool is_index_function(std::string_view name);
SymInt call_index_function(const Token& name, const std::vector<SymInt>& args);

}  // namespace meshloom
