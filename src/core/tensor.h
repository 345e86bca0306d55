// A dense, row-major array in host memory. Copies of a Tensor share its elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace meshloom {

using Extents = std::vector<int64_t>;

// The product of `extents`. Throws an Error if one is negative or the product overflows.
int64_t element_count(const Extents& extents);

class Tensor {
 public:
  Tensor() = default;
  // Allocates elements with unspecified values, aligned to 64 bytes.
  Tensor(DType dtype, Extents shape);
  // Views memory that `data` keeps alive.
  Tensor(DType dtype, Extents shape, std::shared_ptr<std::byte> data);

  static Tensor filled(Scalar value, Extents shape = {});

  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * byte_width(dtype_); }
  std::byte* data() const { return data_.get(); }
  const std::shared_ptr<std::byte>& storage() const { return data_; }

  // By position in row-major order.
  Scalar at(int64_t i) const { return Scalar::load(dtype_, data() + i * byte_width(dtype_)); }
  void set(int64_t i, Scalar value) const { value.store(data() + i * byte_width(dtype_)); }

  Tensor clone() const;
  Tensor reshaped(Extents shape) const;  // shares the elements
  std::string type_name() const;         // "f32[2, 3]"

  bool operator==(const Tensor& other) const;  // bit for bit

 private:
  DType dtype_ = DType::F32;
  Extents shape_{0};
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
};

}  // namespace meshloom
