// A module as an object of the C API.
#pragma once

#include "core/ffi_value.h"
#include "relax_like/ir.h"

namespace meshloom::ffi {

template <>
inline constexpr const char* kTypeName<Module> = "Module";

}  // namespace meshloom::ffi
