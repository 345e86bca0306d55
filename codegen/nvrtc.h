// Compiles generated CUDA with NVRTC, which is opened at run time and needs no GPU.
#pragma once

#include <string>

#include "runtime/program.h"

namespace meshloom {

// A cubin for `arch`, such as "sm_90". As on the CPU, only an explicit fma is fused.
runtime::Binary compile_cuda(const std::string& source, const std::string& arch);

}  // namespace meshloom
