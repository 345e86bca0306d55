#include "runtime/comm/watchdog.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace meshloom::runtime {

Watchdog::Watchdog(Seconds patience, std::string last_words)
    : thread_([patience, text = std::move(last_words), over = over_.get_future()] {
        if (over.wait_for(patience) == std::future_status::ready) return;
        std::fprintf(stderr, "meshloom: %s\n", text.c_str());
        std::_Exit(EXIT_FAILURE);
      }) {}

Watchdog::~Watchdog() {
  over_.set_value();
  thread_.join();
}

}  // namespace meshloom::runtime
