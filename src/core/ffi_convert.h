// How the small types of this layer cross the C API.
#pragma once

#include "core/error.h"
#include "core/ffi_value.h"
#include "core/sym_int.h"

namespace meshloom::ffi {

template <>
inline constexpr const char* kTypeName<SymInt> = "Dim";

template <>
struct Convert<SymInt> {
  static SymInt from(const Value& value) {
    if (const auto* constant = value.get_if<int64_t>()) return *constant;
    return held<SymInt>(value, "int or Dim");
  }
};

template <>
struct Convert<Location> {
  static Location from(const Value& value) {
    if (value.is_none()) return {};
    const List& parts = held<List>(value, "[file, line, column]");
    if (parts.size() != 3) value.mismatch("[file, line, column]");
    return {std::make_shared<const std::string>(parts[0].as<std::string>()),
            static_cast<int>(parts[1].as<int64_t>()), static_cast<int>(parts[2].as<int64_t>())};
  }
};

template <typename T>
struct Convert<std::pair<std::string, T>> {
  static std::pair<std::string, T> from(const Value& value) {
    const List& parts = held<List>(value, "[name, value]");
    if (parts.size() != 2) value.mismatch("[name, value]");
    return {parts[0].as<std::string>(), parts[1].as<T>()};
  }
};

template <>
struct Convert<DType> {
  static DType from(const Value& value) {
    const std::optional<DType> dtype = parse_dtype(value.as<std::string>());
    if (!dtype) fail("there is no element type named {}", value.as<std::string>());
    return *dtype;
  }
};

template <typename T>
using Named = std::vector<std::pair<std::string, T>>;

inline Value wrap_dim(const SymInt& dim) {
  return dim.is_constant() ? Value(dim.constant()) : Value::object(dim);
}

}  // namespace meshloom::ffi
