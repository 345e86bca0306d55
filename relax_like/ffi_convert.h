// How types, shardings and attributes cross the C API. What comes in is read in terms of the meshes
// and symbols of a module.
#pragma once

#include "core/ffi_convert.h"
#include "relax_like/ffi.h"
#include "relax_like/op.h"

namespace meshloom {

// A dimension is an int, a Dim or its text, and one alone stands for a list of one.
Shape read_dims(const ffi::Value& value, const Module& module);
// `@m[data, _]` or `@m[S[0], R]`. If there is one mesh, what is between the brackets is enough.
Sharding read_sharding(const std::string& text, const Module& module, std::optional<size_t> rank);
Type read_type(const ffi::Value& value, const Module& module);  // [dtype, [dim], sharding?] or text
Attrs read_attrs(const OpDef& op, const ffi::Named<ffi::Value>& given, const Module& module);
MeshPtr read_mesh(const std::string& name, const ffi::Named<int64_t>& axes);

ffi::Value wrap_dims(const Shape& dims);
ffi::Value wrap_type(const Type& type);
ffi::Value wrap_location(const Location& where);
// [[name, kind, value]]. A function among them belongs to `module`.
ffi::Value wrap_attrs(const Attrs& attrs, const std::shared_ptr<const Module>& module);

const char* name_of(AttrKind kind);  // "int", "ints", "float", ...

}  // namespace meshloom
