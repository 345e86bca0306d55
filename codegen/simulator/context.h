// What the functions of the simulated driver share: the GPUs' contexts, and each thread's state.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "codegen/simulator/gpu.h"
#include "codegen/simulator/stream.h"
#include "codegen/simulator/stream_abi.h"
#include "runtime/cuda_driver.h"

namespace meshloom::simulator {

using Driver = runtime::CudaDriver;

struct Context;

struct StreamHandle : StreamAbi {
  Context* context;
  std::shared_ptr<Stream> stream;
  uint64_t awaited;  // of the default stream's work
};

struct EventHandle {
  std::shared_ptr<Stream> stream;  // null for the default one
  uint64_t position = 0;
};

struct Context {
  int ordinal = 0;
  std::mutex mutex;
  Gpu gpu;
  uint64_t default_work = 0;  // launches and copies so far
  std::list<StreamHandle> streams;
  std::list<EventHandle> events;
};

// Runs `action`, and turns what it throws into a status and the thread's last error.
Driver::Status guarded(const std::function<void()>& action);
// The same, under the lock of the thread's current context.
Driver::Status in_current_context(const std::function<void(Context&)>& action);
Context& current_context();

void add_stream_functions(Driver& driver);

}  // namespace meshloom::simulator
