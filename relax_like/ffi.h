// Modules and their functions as objects of the C API.
#pragma once

#include "core/ffi_value.h"
#include "relax_like/ir.h"

namespace meshloom {

// A function or a region, with the module whose meshes and symbols it uses.
struct FunctionRef {
  std::shared_ptr<const Module> module;
  FunctionPtr function;
};

template <>
inline constexpr const char* ffi::kTypeName<Module> = "Module";
template <>
inline constexpr const char* ffi::kTypeName<FunctionRef> = "GraphFunction";

}  // namespace meshloom
