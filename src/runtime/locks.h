// The runtime's process-wide locks. fork() waits for both, so a child inherits no half-done work.
#pragma once

#include <cstdint>
#include <mutex>

namespace meshloom::runtime {

// Held for the whole of a call. A call uses every core, so calls take turns.
std::mutex& call_mutex();
// Held briefly by a BlockPool, with or without the call mutex.
std::mutex& pool_mutex();

// Changes in the child of a fork, which has none of its parent's other threads.
uint64_t fork_depth();

}  // namespace meshloom::runtime
