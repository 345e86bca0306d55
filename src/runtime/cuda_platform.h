// Devices that are NVIDIA GPUs. Rank r runs on GPU r modulo the number present.
#pragma once

#include <memory>
#include <string>

#include "runtime/platform.h"

namespace meshloom::runtime {

struct CudaDriver;

// One object for each driver, which must outlive it. Null is the real driver, opened when a device
// is first touched.
std::shared_ptr<Platform> cuda_platform(const CudaDriver* driver = nullptr);

// Such as "sm_90". With no GPU, throws an Error that says what to do instead.
std::string first_gpu_arch(const CudaDriver* driver = nullptr);

}  // namespace meshloom::runtime
