// What a simulated module and the simulator share. The prelude in module_source.cc repeats these
// declarations as text.
#pragma once

#include <cstddef>

namespace meshloom::simulator {

struct Param {
  int element_bytes;  // of a pointer's target; 0 for a scalar
  int writable;
};

// One CUDA thread. A kernel sees it as threadIdx and the rest.
struct Thread {
  unsigned thread_index;
  unsigned block_index;
  unsigned block_size;
  unsigned grid_size;
  // Called before each access to memory that is neither the thread's nor the module's own. It does
  // not return if the access is wrong.
  void (*access)(const Thread* thread, const void* address, size_t bytes, size_t alignment,
                 int writes);
  void* checker;
};

struct Kernel {
  const char* name;  // null ends a module's table
  unsigned max_block_size;
  int param_count;
  const Param* params;
  // Runs one thread to its end. `arguments` points to each argument, as in cuLaunchKernel.
  void (*run)(const Thread* thread, void* const* arguments);
};

inline constexpr const char* kKernelTable = "meshloom_simulated_kernels";

}  // namespace meshloom::simulator
