// Tensors as row-major bytes, for callers that have no use for DLPack.
#include <algorithm>

#include "core/ffi_convert.h"
#include "core/ffi_registry.h"

namespace meshloom {
namespace {

ffi::Value from_bytes(DType dtype, const Extents& shape, const std::string& bytes) {
  const int64_t needed = element_count(shape) * byte_width(dtype);
  if (std::ssize(bytes) != needed) {
    fail("{}[{}] takes {} bytes, got {}", name_of(dtype), join(shape), needed, bytes.size());
  }
  const Tensor tensor(dtype, shape);
  std::ranges::copy(bytes, reinterpret_cast<char*>(tensor.data()));
  return ffi::Value::object(tensor);
}

ffi::Value to_bytes(const Tensor& tensor) {
  const auto* first = reinterpret_cast<const char*>(tensor.data());
  return std::string(first, first + tensor.bytes());
}

const ffi::Register kFunctions[] = {
    {"tensor.from_bytes", from_bytes},
    {"tensor.to_bytes", to_bytes},
};

}  // namespace
}  // namespace meshloom
