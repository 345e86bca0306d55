// The runtime's types as objects of the C API.
#pragma once

#include <memory>

#include "core/ffi_value.h"
#include "runtime/executable.h"

namespace meshloom::ffi {

template <>
inline constexpr const char* kTypeName<std::shared_ptr<runtime::Executable>> = "Executable";
template <>
inline constexpr const char* kTypeName<runtime::ShardedTensorPtr> = "ShardedTensor";

}  // namespace meshloom::ffi
