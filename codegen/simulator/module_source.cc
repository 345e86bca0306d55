// Makes CUDA text into a module for the simulator: a prelude that supplies CUDA's built-in names,
// the text unchanged, and a table of its kernels.
//
// It is compiled with -fsanitize=thread, only so that the compiler calls a hook before each load
// and store. The prelude defines those hooks, and the sanitizer's library is never linked.
#include <cstdlib>

#include "codegen/cuda_simulator.h"
#include "codegen/host_compiler.h"
#include "codegen/simulator/module_abi.h"
#include "core/error.h"

namespace meshloom {
namespace {

constexpr unsigned kMaxBlockSize = 1024;

constexpr const char* kHooks = R"(
typedef __SIZE_TYPE__ size_t;
#define SIM_UNCHECKED __attribute__((no_sanitize("thread")))

// The linker's names for the bounds of this module, which holds the kernels' constant tables.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace sim {

struct Param { int element_bytes, writable; };
struct Thread {
  unsigned thread_index, block_index, block_size, grid_size;
  void (*access)(const Thread*, const void*, size_t, size_t, int);
  void* checker;
};
struct Kernel {
  const char* name;
  unsigned max_block_size;
  int param_count;
  const Param* params;
  void (*run)(const Thread*, void* const*);
};

// The simulator runs one thread of a loaded module at a time.
static const Thread* running;
static const void* stack_top;

SIM_UNCHECKED static void access(const void* at, size_t bytes, size_t alignment, int writes) {
  if (at >= __ehdr_start && at < _end) return;
  if (at >= __builtin_frame_address(0) && at < stack_top) return;
  running->access(running, at, bytes, alignment, writes);
}

}  // namespace sim

// Named by a label, since compilers declare the hooks themselves, and not all with the same types.
#define SIM_HOOK(name, ...)                                            \
  SIM_UNCHECKED void sim_##name(__VA_ARGS__) __asm__("__tsan_" #name); \
  SIM_UNCHECKED void sim_##name(__VA_ARGS__)
#define SIM_HOOKS(n)                                                   \
  SIM_HOOK(read##n, void* at) { sim::access(at, n, n, 0); }            \
  SIM_HOOK(write##n, void* at) { sim::access(at, n, n, 1); }           \
  SIM_HOOK(unaligned_read##n, void* at) { sim::access(at, n, 1, 0); }  \
  SIM_HOOK(unaligned_write##n, void* at) { sim::access(at, n, 1, 1); }
SIM_HOOKS(1) SIM_HOOKS(2) SIM_HOOKS(4) SIM_HOOKS(8) SIM_HOOKS(16)
SIM_HOOK(read_range, void* at, size_t bytes) { sim::access(at, bytes, 1, 0); }
SIM_HOOK(write_range, void* at, size_t bytes) { sim::access(at, bytes, 1, 1); }
SIM_HOOK(init, void) {}
SIM_HOOK(func_entry, void*) {}
SIM_HOOK(func_exit, void) {}

extern "C" SIM_UNCHECKED void* memcpy(void* to, const void* from, size_t bytes) {
  sim::access(from, bytes, 1, 0);
  sim::access(to, bytes, 1, 1);
  while (bytes-- > 0) ((volatile char*)to)[bytes] = ((const char*)from)[bytes];
  return to;
}
extern "C" SIM_UNCHECKED void* memset(void* to, int value, size_t bytes) {
  sim::access(to, bytes, 1, 1);
  while (bytes-- > 0) ((volatile char*)to)[bytes] = value;
  return to;
}
extern "C" void* __tsan_memcpy(void*, const void*, size_t) __attribute__((alias("memcpy")));
extern "C" void* __tsan_memset(void*, int, size_t) __attribute__((alias("memset")));
)";

constexpr const char* kBuiltins = R"(
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;

#define SIM_MATH1(op) extern "C" float op##f(float); extern "C" double op(double);
#define SIM_MATH2(op) extern "C" float op##f(float, float); extern "C" double op(double, double);
SIM_MATH1(exp) SIM_MATH1(exp2) SIM_MATH1(expm1) SIM_MATH1(log) SIM_MATH1(log2) SIM_MATH1(log1p)
SIM_MATH1(sqrt) SIM_MATH1(cbrt) SIM_MATH1(sin) SIM_MATH1(cos) SIM_MATH1(tan) SIM_MATH1(tanh)
SIM_MATH1(erf) SIM_MATH1(erfc) SIM_MATH1(fabs) SIM_MATH1(floor) SIM_MATH1(ceil) SIM_MATH1(trunc)
SIM_MATH1(round) SIM_MATH1(rint) SIM_MATH1(nearbyint) SIM_MATH1(lgamma)
SIM_MATH2(pow) SIM_MATH2(fmod) SIM_MATH2(atan2) SIM_MATH2(fmin) SIM_MATH2(fmax) SIM_MATH2(copysign)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
static inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }

#define SIM_BITS(name, To, From) \
  static inline To name(From value) { union { From from; To to; } bits = {value}; return bits.to; }
SIM_BITS(__int_as_float, float, int)
SIM_BITS(__uint_as_float, float, unsigned)
SIM_BITS(__float_as_int, int, float)
SIM_BITS(__float_as_uint, unsigned, float)
SIM_BITS(__longlong_as_double, double, long long)
SIM_BITS(__double_as_longlong, long long, double)
)";

// A kernel's type gives its parameters, so the text is never parsed for them.
// Unless they are private, the loader merges the statics of like-named kernels in different
// modules.
constexpr const char* kEntryPoints = R"(
namespace sim {
namespace {

template <typename T> constexpr Param param = {0, 0};
template <typename T> constexpr Param param<T*> = {sizeof(T), 1};
template <typename T> constexpr Param param<const T*> = {sizeof(T), 0};

template <typename... Rest> struct Arguments {
  template <typename Function, typename... Done>
  SIM_UNCHECKED static void apply(Function function, void* const*, Done... done) {
    function(done...);
  }
};
template <typename Next, typename... Rest> struct Arguments<Next, Rest...> {
  template <typename Function, typename... Done>
  SIM_UNCHECKED static void apply(Function function, void* const* rest, Done... done) {
    Arguments<Rest...>::apply(function, rest + 1, done..., *(const Next*)*rest);
  }
};

template <auto function> struct Entry;
template <typename... Params, void (*function)(Params...)> struct Entry<function> {
  static constexpr Param params[sizeof...(Params) + 1] = {param<Params>...};

  SIM_UNCHECKED static void run(const Thread* thread, void* const* arguments) {
    running = thread;
    stack_top = __builtin_frame_address(0);
    threadIdx = {thread->thread_index, 0, 0};
    blockIdx = {thread->block_index, 0, 0};
    blockDim = {thread->block_size, 1, 1};
    gridDim = {thread->grid_size, 1, 1};
    // Inlined here, the kernel would go unchecked.
    void (*volatile opaque)(Params...) = function;
    Arguments<Params...>::apply(opaque, arguments);
  }

  static constexpr Kernel describe(const char* name, unsigned max_block_size) {
    return {name, max_block_size, sizeof...(Params), params, run};
  }
};

}  // namespace
}  // namespace sim
)";

// The preprocessor drops `__launch_bounds__(n)`, so n is read from the text before the name.
unsigned max_block_size(const std::string& source, const std::string& kernel) {
  constexpr std::string_view kBounds = "__launch_bounds__(";
  for (size_t start = source.find("__global__"); start != std::string::npos;
       start = source.find("__global__", start + 1)) {
    const std::string head = source.substr(start, source.find('{', start) - start);
    const size_t bounds = head.find(kBounds);
    if (bounds != std::string::npos && head.find(" " + kernel + "(") != std::string::npos) {
      return std::strtoul(head.c_str() + bounds + kBounds.size(), nullptr, 10);
    }
  }
  return kMaxBlockSize;
}

std::string kernel_table(const std::string& source, const std::vector<std::string>& kernels) {
  const auto row = [&](const std::string& kernel) {
    return fmt::format("  sim::Entry<{0}>::describe(\"{0}\", {1}),\n", kernel,
                       max_block_size(source, kernel));
  };
  return fmt::format("\nextern \"C\" const sim::Kernel {}[] = {{\n{}  {{}}}};\n",
                     simulator::kKernelTable, join(kernels, "", row));
}

}  // namespace

runtime::Binary compile_for_simulator(const std::string& source,
                                      const std::vector<std::string>& kernels) {
  const std::string text = fmt::format("{}{}{}#line 1 \"kernels.cu\"\n{}{}", kHooks, kBuiltins,
                                       kEntryPoints, source, kernel_table(source, kernels));
  return {HostCompiler::for_cpp().shared_object(
      text, {"-std=gnu++17", "-fsanitize=thread", "-fno-exceptions"})};
}

}  // namespace meshloom
