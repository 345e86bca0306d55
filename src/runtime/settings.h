// What the environment says about how to run.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace meshloom::runtime {

// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

// The cores on which this process may run.
int core_count();
// How many threads compute at once: MESHLOOM_NUM_THREADS, or else one for each core.
int thread_count();
// How long a device waits for another in a collective: MESHLOOM_TIMEOUT.
std::chrono::duration<double> collective_timeout();

}  // namespace meshloom::runtime
