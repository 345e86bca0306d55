#include "core/ffi_value.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "core/error.h"
#include "core/overloaded.h"

namespace meshloom::ffi {
namespace {

// Stops a list that contains itself.
constexpr int kMaxDepth = 64;

void check_span(const void* first, int64_t size, const char* kind) {
  if (size < 0) fail("a {} has the size {}", kind, size);
  if (first == nullptr && size > 0) fail("a {} of size {} is null", kind, size);
}

MeshloomValue owned_string(const std::string& text) {
  char* copy = new char[text.size() + 1];
  std::copy_n(text.c_str(), text.size() + 1, copy);
  return {MESHLOOM_STRING, std::ssize(text), {.string = copy}};
}

MeshloomValue owned_list(const List& items) {
  auto* copy = new MeshloomValue[items.size()];
  std::ranges::transform(items, copy, &Value::to_c);
  return {MESHLOOM_LIST, std::ssize(items), {.items = copy}};
}

MeshloomValue owned_object(const Value::Object& object) {
  meshloom_retain(object.get());
  return {MESHLOOM_OBJECT, 0, {.object = object.get()}};
}

}  // namespace

Value Value::adopt(MeshloomObject* object) {
  Value value;
  value.data_ = Object(object, meshloom_release);
  return value;
}

Value Value::from_c(const MeshloomValue& value) { return from_c(value, 0); }

Value Value::from_c(const MeshloomValue& value, int depth) {
  switch (value.kind) {
    case MESHLOOM_NONE: return {};
    case MESHLOOM_INT: return value.as.integer;
    case MESHLOOM_FLOAT: return value.as.real;
    case MESHLOOM_STRING:
      check_span(value.as.string, value.size, "string");
      return std::string(value.as.string, value.as.string + value.size);
    case MESHLOOM_LIST: {
      check_span(value.as.items, value.size, "list");
      if (depth == kMaxDepth) fail("lists are nested more than {} deep", kMaxDepth);
      List items;
      items.reserve(value.size);
      for (int64_t i = 0; i < value.size; ++i)
        items.push_back(from_c(value.as.items[i], depth + 1));
      return items;
    }
    case MESHLOOM_OBJECT:
      if (value.as.object == nullptr) fail("an object is null");
      meshloom_retain(value.as.object);
      return adopt(value.as.object);
    default: fail("a value has the unknown kind {}", value.kind);
  }
}

MeshloomValue Value::to_c() const {
  return std::visit(
      Overloaded{
          [](std::monostate) { return MeshloomValue{}; },
          [](int64_t integer) { return MeshloomValue{MESHLOOM_INT, 0, {.integer = integer}}; },
          [](double real) { return MeshloomValue{MESHLOOM_FLOAT, 0, {.real = real}}; },
          [](const std::string& text) { return owned_string(text); },
          [](const List& items) { return owned_list(items); },
          [](const Object& object) { return owned_object(object); },
      },
      data_);
}

const void* Value::payload_if(const char* type_name) const {
  const auto* object = std::get_if<Object>(&data_);
  if (object == nullptr || std::string_view((*object)->type_name) != type_name) return nullptr;
  return (*object)->payload.get();
}

void Value::mismatch(const char* expected) const {
  constexpr std::array kKinds = {"none", "int", "float", "string", "list"};
  const auto* object = std::get_if<Object>(&data_);
  fail("expected {}, got {}", expected,
       object != nullptr ? (*object)->type_name : kKinds.at(data_.index()));
}

}  // namespace meshloom::ffi
