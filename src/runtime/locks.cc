#include "runtime/locks.h"

#include <pthread.h>

namespace meshloom::runtime {
namespace {

constinit std::mutex calls;
constinit std::mutex pools;
constinit uint64_t depth = 0;

void lock_both() {
  calls.lock();
  pools.lock();
}

void unlock_both() {
  pools.unlock();
  calls.unlock();
}

void start_child() {
  ++depth;
  unlock_both();
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(lock_both, unlock_both, start_child);

}  // namespace

std::mutex& call_mutex() { return calls; }
std::mutex& pool_mutex() { return pools; }
uint64_t fork_depth() { return depth; }

}  // namespace meshloom::runtime
