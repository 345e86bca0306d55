// Passes, their contexts and their options, as they cross the C API.
#pragma once

#include "core/ffi_convert.h"
#include "passes/pass.h"

namespace meshloom {

template <>
inline constexpr const char* ffi::kTypeName<PassPtr> = "Pass";
template <>
inline constexpr const char* ffi::kTypeName<PassContext> = "PassContext";

// Throws an Error that names the option, unless `value` is a number or a string.
OptionValue read_option(const std::string& pass, const std::string& name, const ffi::Value& value);
ffi::Value wrap_option(const OptionValue& value);
ffi::Value wrap_options(const Options& options);  // [[name, value]]

}  // namespace meshloom
