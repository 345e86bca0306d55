// The C API with ownership and errors in the C++ manner. Needs C++20.
//
//   using meshloom::api::function;
//   auto module = function("ir.parse")(text, "model.loom");
//   std::cout << function("ir.print")(module, false).string();
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "meshloom/c_api.h"

namespace meshloom::api {

class Value;

class Error : public std::runtime_error {
 public:
  Error(MeshloomStatus status, const std::string& message,
        std::shared_ptr<const Value> cause = nullptr)
      : std::runtime_error(message), status_(status), cause_(std::move(cause)) {}

  MeshloomStatus status() const { return status_; }
  // What a failing callback left, such as a Python exception. May be null.
  const Value* cause() const { return cause_.get(); }

 private:
  MeshloomStatus status_;
  std::shared_ptr<const Value> cause_;
};

inline void check(MeshloomStatus status) {
  if (status != MESHLOOM_OK) throw Error(status, meshloom_last_error());
}

// An owned MeshloomValue. Asking it for a kind that it does not hold throws an Error.
class Value {
 public:
  Value() = default;
  Value(std::integral auto integer)
      : raw_{MESHLOOM_INT, 0, {.integer = static_cast<int64_t>(integer)}} {}
  Value(double real) : raw_{MESHLOOM_FLOAT, 0, {.real = real}} {}
  Value(std::string_view text)
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it
      : Value(MeshloomValue{MESHLOOM_STRING, std::ssize(text), {.string = text.data()}}) {}
  Value(const std::string& text) : Value(std::string_view(text)) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  explicit Value(const MeshloomValue& borrowed) { check(meshloom_copy_value(&borrowed, &raw_)); }

  static Value list(const std::vector<Value>& items) {
    const std::vector<MeshloomValue> raw = borrow(items);
    return Value(MeshloomValue{MESHLOOM_LIST, std::ssize(raw), {.items = raw.data()}});
  }
  // Takes over one reference to `object`.
  static Value adopt(MeshloomObject* object) {
    Value value;
    value.raw_ = {MESHLOOM_OBJECT, 0, {.object = object}};
    return value;
  }

  Value(const Value& other) : Value(other.raw_) {}
  Value(Value&& other) noexcept : raw_(other.release()) {}
  Value& operator=(Value other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Value() { meshloom_release_value(&raw_); }

  int64_t kind() const { return raw_.kind; }
  int64_t integer() const { return as(MESHLOOM_INT, "an int").integer; }
  double real() const { return as(MESHLOOM_FLOAT, "a float").real; }
  MeshloomObject* object() const { return as(MESHLOOM_OBJECT, "an object").object; }
  std::string string() const {
    return {as(MESHLOOM_STRING, "a string").string, static_cast<size_t>(raw_.size)};
  }
  std::vector<Value> items() const {
    const MeshloomValue* first = as(MESHLOOM_LIST, "a list").items;
    return std::vector<Value>(first, first + raw_.size);
  }
  MeshloomValue release() { return std::exchange(raw_, {}); }

  // Calls this value, which must be a function.
  template <typename... Arguments>
  Value operator()(const Arguments&... arguments) const {
    const std::vector<Value> values{Value(arguments)...};
    Value result;
    const MeshloomStatus status =
        meshloom_call(object(), borrow(values).data(), std::ssize(values), &result.raw_);
    if (status == MESHLOOM_OK) return result;
    throw Error(status, meshloom_last_error(), std::make_shared<const Value>(std::move(result)));
  }

 private:
  const decltype(MeshloomValue::as)& as(int64_t kind, const std::string& wanted) const {
    if (raw_.kind != kind) throw Error(MESHLOOM_ERROR, "the value is not " + wanted);
    return raw_.as;
  }
  static std::vector<MeshloomValue> borrow(const std::vector<Value>& values) {
    std::vector<MeshloomValue> raw;
    raw.reserve(values.size());
    for (const Value& value : values) raw.push_back(value.raw_);
    return raw;
  }

  MeshloomValue raw_{};
};

// The registered function of this name.
inline Value function(const std::string& name) {
  MeshloomObject* object = nullptr;
  check(meshloom_get_function(name.c_str(), &object));
  return Value::adopt(object);
}

using Callback = std::function<Value(const std::vector<Value>& arguments)>;

// `callback` as a function. What it throws reaches the caller as an Error with the same message
// and cause.
inline Value make_function(Callback callback) {
  const auto invoke = [](void* context, const MeshloomValue* arguments, int64_t count,
                         MeshloomValue* result) {
    try {
      const std::vector<Value> values(arguments, arguments + count);
      *result = (*static_cast<Callback*>(context))(values).release();
      return MESHLOOM_OK;
    } catch (const Error& error) {
      if (error.cause() != nullptr) *result = Value(*error.cause()).release();
      return meshloom_fail(error.what());
    } catch (const std::exception& error) {
      return meshloom_fail(error.what());
    } catch (...) {
      return meshloom_fail("a callback threw an unknown exception");
    }
  };
  const auto finalize = [](void* context) { delete static_cast<Callback*>(context); };

  auto context = std::make_unique<Callback>(std::move(callback));
  MeshloomObject* object = nullptr;
  check(meshloom_create_function(invoke, context.get(), finalize, &object));
  [[maybe_unused]] const Callback* owned_by_function = context.release();
  return Value::adopt(object);
}

}  // namespace meshloom::api
