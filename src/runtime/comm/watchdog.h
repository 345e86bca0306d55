// A deadline for a call that nothing can interrupt.
#pragma once

#include <future>
#include <string>
#include <thread>

#include "runtime/event.h"

namespace meshloom::runtime {

// Unless it is destroyed in time, prints `last_words` and ends the process, and so the job.
class Watchdog {
 public:
  Watchdog(Seconds patience, std::string last_words);
  ~Watchdog();

 private:
  std::promise<void> over_;
  std::thread thread_;
};

}  // namespace meshloom::runtime
