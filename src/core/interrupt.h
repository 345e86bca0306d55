// Lets Ctrl-C stop long work in a process that handles the signal, as Python does.
#pragma once

#include <atomic>

namespace meshloom {

// While this lives, SIGINT interrupts the work of the thread that made it, and then goes to the
// handler that was in place. It does nothing if there is none, or if another scope is open.
class InterruptScope {
 public:
  InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  bool is_open_ = false;
};

// Whether the calling thread's work is interrupted. It may be read from the threads that help.
const std::atomic<bool>& interrupt_flag();
// Throws an Error if so.
void check_interrupt();

}  // namespace meshloom
