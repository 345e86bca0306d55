// Runs emitted CUDA on the CPU, behind the driver's own interface, and checks what it does.
#pragma once

#include <string>
#include <vector>

#include "runtime/cuda_driver.h"
#include "runtime/program.h"

namespace meshloom {

// Compiles the text that NVRTC would get, with $CXX or else c++, into a module that the simulated
// driver loads. `kernels` names the __global__ functions that will be launched.
runtime::Binary compile_for_simulator(const std::string& source,
                                      const std::vector<std::string>& kernels);

// Simulated GPUs. Whatever a real driver forbids or leaves undefined is an error here, and
// `error_string` tells the details of the calling thread's last one.
const runtime::CudaDriver& simulated_driver();

}  // namespace meshloom
