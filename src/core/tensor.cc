#include "core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/error.h"

namespace meshloom {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kMaxElements = int64_t{1} << 56;  // so that a size in bytes cannot overflow

}  // namespace

int64_t element_count(const Extents& extents) {
  int64_t count = 1;
  for (const int64_t extent : extents) {
    if (extent < 0) fail("the shape [{}] has a negative size", join(extents));
    if (__builtin_mul_overflow(count, extent, &count) || count > kMaxElements) {
      fail("the shape [{}] has too many elements", join(extents));
    }
  }
  return count;
}

Tensor::Tensor(DType dtype, Extents shape) : Tensor(dtype, std::move(shape), nullptr) {
  void* memory = std::aligned_alloc(kAlignment, (bytes() / kAlignment + 1) * kAlignment);
  if (memory == nullptr) fail("out of memory: {} needs {} bytes", type_name(), bytes());
  data_.reset(static_cast<std::byte*>(memory), [](std::byte* data) { std::free(data); });
}

Tensor::Tensor(DType dtype, Extents shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(std::move(data)) {}

Tensor Tensor::filled(Scalar value, Extents shape) {
  Tensor tensor(value.dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, value);
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(dtype_, shape_);
  std::copy_n(data(), bytes(), copy.data());
  return copy;
}

Tensor Tensor::reshaped(Extents shape) const {
  ensure(element_count(shape) == size_, "a reshape keeps the number of elements");
  return {dtype_, std::move(shape), data_};
}

std::string Tensor::type_name() const {
  return fmt::format("{}[{}]", name_of(dtype_), join(shape_));
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (data() == other.data() || std::equal(data(), data() + bytes(), other.data()));
}

}  // namespace meshloom
