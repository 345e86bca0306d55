// What a simulated CUstream points to, so that a library outside can put work on it.
#pragma once

#include <cstddef>

namespace meshloom::simulator {

struct StreamAbi {
  int gpu;
  // Null, or why the calling thread may not put work on the stream now.
  const char* (*refusal)(StreamAbi* stream);
  // `work` runs later, on another thread, and may block.
  void (*enqueue)(StreamAbi* stream, void (*work)(void* data), void* data);
  // Where a range of the GPU's memory lies on the host, or null if it is not in one allocation.
  void* (*locate)(StreamAbi* stream, const void* address, size_t bytes);
};

}  // namespace meshloom::simulator
