// The functions that the C API can call, by name. Each layer registers its own, in its ffi.cc.
#pragma once

#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/ffi_value.h"

namespace meshloom::ffi {

// Replaces any function of the same name. Safe from several threads, like the lookups.
void register_function(const std::string& name, Function function);
Function function_named(const std::string& name);  // throws an Error that suggests a near name
std::vector<std::string> function_names();         // sorted

// The arguments of one call, as the types that the function declares.
struct Arguments {
  const char* function;
  std::span<const Value> values;

  void expect(size_t count) const;

  template <typename T>
  decltype(auto) at(size_t i) const {
    try {
      return values[i].as<std::remove_cvref_t<T>>();
    } catch (const Error& error) {
      fail("{}: argument {}: {}", function, i + 1, error.what());
    }
  }
};

// Registers a plain function, with checks on the number and the types of its arguments.
struct Register {
  template <typename... Params>
  Register(const char* name, Value (*body)(Params...)) {
    register_function(name, [name, body](std::span<const Value> values) {
      const Arguments arguments{name, values};
      arguments.expect(sizeof...(Params));
      return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
        return body(arguments.at<Params>(kIndex)...);
      }(std::index_sequence_for<Params...>());
    });
  }
};

}  // namespace meshloom::ffi
