// What the printer and the parser of modules must agree on.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/sym_int.h"

namespace meshloom {

// Goes up only when a text that is read today would have to mean something else.
inline constexpr int64_t kTextVersion = 1;

struct SymbolField {
  std::string_view name;
  int64_t Symbol::* field;
};

inline constexpr std::array<SymbolField, 4> kSymbolFields = {{
    {"min", &Symbol::min},
    {"max", &Symbol::max},
    {"multiple", &Symbol::multiple},
    {"typical", &Symbol::typical},
}};

}  // namespace meshloom
