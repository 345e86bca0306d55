#include "tir/target.h"

#include <unistd.h>

#include "runtime/settings.h"

namespace meshloom::tir {

Target Target::host() {
  Target target;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    // Intel's take longer over a pair than over two f32s.
    target.multiplies_pairs = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  } else if (__builtin_cpu_supports("avx2")) {
    target.vector_bytes = 32;
  }
#elif defined(__aarch64__)
  target.vector_registers = 32;
#endif
  if (const int64_t l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE); l1 > 0) target.l1_bytes = l1;
  if (const int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0) target.l2_bytes = l2;
  target.cores = runtime::thread_count();
  return target;
}

}  // namespace meshloom::tir
