#include "runtime/settings.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <thread>

#include "core/error.h"

namespace meshloom::runtime {
namespace {

constexpr int kMaxThreads = 4096;
constexpr double kDefaultTimeout = 600;
constexpr double kMaxTimeout = 1e8;  // years, and still far from overflowing a clock

template <typename Number>
std::optional<Number> positive_setting(const char* name, const char* unit, Number most) {
  const std::optional<std::string> text = environment(name);
  if (!text) return std::nullopt;
  Number value{};
  const char* end = text->data() + text->size();
  const bool valid = std::from_chars(text->data(), end, value).ptr == end && value > 0;
  if (!valid) fail("{} is '{}'; expected a positive number of {}", name, *text, unit);
  return std::min(value, most);
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int core_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int thread_count() {
  return positive_setting("MESHLOOM_NUM_THREADS", "threads", kMaxThreads).value_or(core_count());
}

std::chrono::duration<double> collective_timeout() {
  return std::chrono::duration<double>(
      positive_setting("MESHLOOM_TIMEOUT", "seconds", kMaxTimeout).value_or(kDefaultTimeout));
}

}  // namespace meshloom::runtime
