// A kernel as an object of the C API.
#pragma once

#include "core/ffi_value.h"
#include "tir/kernel.h"

namespace meshloom::ffi {

template <>
inline constexpr const char* kTypeName<tir::KernelPtr> = "Kernel";

}  // namespace meshloom::ffi
