// Reads modules from text. All of these throw a located Error.
#pragma once

#include <string>
#include <string_view>

#include "relax_like/ir.h"

namespace meshloom {

// Reads meshloom text or StableHLO, told apart by content, and verifies the module.
Module parse_module(std::string_view text, const std::string& file);

// Each of these reads the whole text, in terms of the meshes and symbols of `module`.
Type parse_type(std::string_view text, const Module& module);          // `f32[n, 4] on @m[data, _]`
Sharding parse_sharding(std::string_view text, const Module& module);  // `@m[data, _]`
SymInt parse_sym_int(std::string_view text, const Module& module);     // `2 * n + 1`

}  // namespace meshloom
