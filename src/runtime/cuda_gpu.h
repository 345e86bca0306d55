// A GPU's primary context, which other CUDA libraries in the process share. It is never released.
#pragma once

#include <cstdint>

#include "runtime/cuda_driver.h"

namespace meshloom::runtime {

struct Gpu {
  const CudaDriver* driver;
  CudaDriver::Device device;
  CudaDriver::Context context;
  int64_t multiprocessors;

  // Runs `call` in the context, and leaves the thread with the one that it had.
  template <typename Call>
  CudaDriver::Status attempt(const Call& call) const {
    if (const auto pushed = driver->push_context(context); pushed != CudaDriver::kSuccess) {
      return pushed;
    }
    CudaDriver::Context popped = nullptr;
    CudaDriver::Status status = CudaDriver::kSuccess;
    try {
      status = call(*driver);
    } catch (...) {
      driver->pop_context(&popped);
      throw;
    }
    const CudaDriver::Status restored = driver->pop_context(&popped);
    return status != CudaDriver::kSuccess ? status : restored;
  }

  template <typename Call>
  void require(const char* action, const Call& call) const {
    check_status(*driver, attempt(call), action);
  }
};

}  // namespace meshloom::runtime
