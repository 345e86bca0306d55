// Finds and opens NVRTC. Types and values are those of nvrtc.h, which building does not need.
#pragma once

#include <cstddef>

namespace meshloom {

struct Nvrtc {
  using Status = int;  // nvrtcResult
  using Program = void*;

  static constexpr Status kSuccess = 0;

  const char* (*error_string)(Status status);
  Status (*version)(int* major, int* minor);
  Status (*arch_count)(int* count);
  Status (*archs)(int* archs);
  Status (*create_program)(Program* program, const char* source, const char* name, int headers,
                           const char* const* header_texts, const char* const* header_names);
  Status (*destroy_program)(Program* program);
  Status (*compile)(Program program, int count, const char* const* options);
  Status (*log_size)(Program program, size_t* bytes);
  Status (*log)(Program program, char* text);
  Status (*cubin_size)(Program program, size_t* bytes);
  Status (*cubin)(Program program, char* image);
};

// Opens the file that MESHLOOM_NVRTC names. If that is unset, tries the loader's path, a CUDA
// toolkit, and NVIDIA's wheel. Throws an Error that says what to install.
Nvrtc open_nvrtc();

}  // namespace meshloom
