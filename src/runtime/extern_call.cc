#include "runtime/extern_call.h"

#include <cstring>

#include "core/ffi_registry.h"

namespace meshloom::runtime {
namespace {

thread_local int depth = 0;

struct Inside {
  Inside() { ++depth; }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { --depth; }
};

}  // namespace

void call_extern(const std::string& function, const std::vector<Tensor>& inputs,
                 const std::vector<Tensor>& outputs) {
  ffi::List given;
  for (const Tensor& input : inputs) given.push_back(ffi::Value::object(input));
  ffi::List to_fill;
  for (const Tensor& output : outputs) {
    if (output.size() > 0) std::memset(output.data(), 0, output.bytes());
    to_fill.push_back(ffi::Value::object(output));
  }
  const Inside inside;
  ffi::function_named(function)(ffi::List{given, to_fill});
}

bool is_foreign(const std::exception& error) {
  return dynamic_cast<const ffi::CallbackError*>(&error) != nullptr;
}

void refuse_inside_extern() {
  if (depth > 0) fail("an executable cannot be called from a function that a program calls");
}

}  // namespace meshloom::runtime
