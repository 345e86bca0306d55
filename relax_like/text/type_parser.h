// Reads meshes, shardings and types.
#pragma once

#include <optional>
#include <vector>

#include "core/lexer.h"
#include "core/sym_int_parser.h"
#include "relax_like/ir.h"

namespace meshloom {

// These two are spelled in Shardy as they are here.
Mesh parse_mesh(Lexer& lexer, std::string name);  // `[data=2, model=4] device_ids=[...]`
Axis parse_axis(Lexer& lexer, const Mesh& mesh);  // `model` or `model:(2)2`

// Placements such as `@m[S[0], R]` do not show the tensor's rank, so they need it given.
Sharding parse_sharding(Lexer& lexer, const Module& module, std::optional<size_t> rank = {});

Type parse_type(Lexer& lexer, const Module& module, const NameCheck& check);

// Allows the symbols of `module`, which must outlast the check, and `rank`.
NameCheck symbols_of(const Module& module);

}  // namespace meshloom
