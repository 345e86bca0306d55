// What crosses the C API: numbers, strings, lists, and objects behind counted handles.
#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "meshloom/c_api.h"

struct MeshloomObject {
  const char* type_name;
  std::shared_ptr<void> payload;
  std::atomic<int64_t> references = 1;
};

namespace meshloom::ffi {

// A type crosses as an object once its layer specializes this with a name that no other type has.
template <typename T>
inline constexpr const char* kTypeName = nullptr;

// Specialized below for the types that cross by value.
template <typename T>
struct Convert;

class Value {
 public:
  using List = std::vector<Value>;
  using Object = std::shared_ptr<MeshloomObject>;  // holds one of the handle's references

  Value() = default;
  Value(std::integral auto integer) : data_(static_cast<int64_t>(integer)) {}
  Value(double real) : data_(real) {}
  Value(std::string text) : data_(std::move(text)) {}
  Value(const char* text) : data_(std::string(text)) {}
  Value(List items) : data_(std::move(items)) {}
  template <typename T>
  Value(const std::vector<T>& items) : data_(List(items.begin(), items.end())) {}

  template <typename T>
    requires(kTypeName<T> != nullptr)
  static Value object(T payload) {
    return adopt(new MeshloomObject{kTypeName<T>, std::make_shared<T>(std::move(payload))});
  }

  // Copies what a C caller lends. Throws an Error if it is malformed.
  static Value from_c(const MeshloomValue& value);
  // An owned value, for meshloom_release_value.
  MeshloomValue to_c() const;

  // Null unless this holds a T: int64_t, double, std::string, List, or the payload of an object.
  template <typename T>
  const T* get_if() const {
    if constexpr (kTypeName<T> != nullptr) {
      return static_cast<const T*>(payload_if(kTypeName<T>));
    } else {
      return std::get_if<T>(&data_);
    }
  }
  // Throws an Error that says what was expected and what this is.
  template <typename T>
  decltype(auto) as() const {
    return Convert<T>::from(*this);
  }

  bool is_none() const { return std::holds_alternative<std::monostate>(data_); }
  [[noreturn]] void mismatch(const char* expected) const;

 private:
  static Value adopt(MeshloomObject* object);
  static Value from_c(const MeshloomValue& value, int depth);
  const void* payload_if(const char* type_name) const;

  std::variant<std::monostate, int64_t, double, std::string, List, Object> data_;
};

using List = Value::List;
using Function = std::function<Value(std::span<const Value> arguments)>;

template <>
inline constexpr const char* kTypeName<Function> = "Function";
template <>
inline constexpr const char* kTypeName<Tensor> = "Tensor";

// A callback failed. This is not an Error, so that no handler on its way rewords it.
struct CallbackError : std::exception {
  CallbackError(std::string message, Value cause)
      : message(std::move(message)), cause(std::move(cause)) {}
  const char* what() const noexcept override { return message.c_str(); }

  std::string message;
  Value cause;
};

template <typename T>
const T& held(const Value& value, const char* expected) {
  const T* found = value.get_if<T>();
  if (found == nullptr) value.mismatch(expected);
  return *found;
}

template <typename T>
struct Convert {
  static const T& from(const Value& value) { return held<T>(value, kTypeName<T>); }
};
template <>
struct Convert<Value> {
  static Value from(const Value& value) { return value; }
};
template <>
struct Convert<int64_t> {
  static int64_t from(const Value& value) { return held<int64_t>(value, "int"); }
};
template <>
struct Convert<bool> {
  static bool from(const Value& value) { return value.as<int64_t>() != 0; }
};
template <>
struct Convert<double> {
  static double from(const Value& value) {
    const auto* integer = value.get_if<int64_t>();
    return integer != nullptr ? static_cast<double>(*integer) : held<double>(value, "float");
  }
};
template <>
struct Convert<std::string> {
  static const std::string& from(const Value& value) { return held<std::string>(value, "string"); }
};
template <typename T>
struct Convert<std::vector<T>> {
  static std::vector<T> from(const Value& value) {
    std::vector<T> items;
    for (const Value& item : held<List>(value, "list")) items.push_back(item.as<T>());
    return items;
  }
};
template <typename T>
struct Convert<std::optional<T>> {
  static std::optional<T> from(const Value& value) {
    return value.is_none() ? std::nullopt : std::optional<T>(value.as<T>());
  }
};

}  // namespace meshloom::ffi
