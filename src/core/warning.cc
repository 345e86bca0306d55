#include "core/warning.h"

#include <cstdio>
#include <mutex>

namespace meshloom {
namespace {

struct Handler {
  std::mutex mutex;
  std::function<void(const std::string&)> handle;
};

// Never destroyed: it may hold a callback into a language that has shut down by then.
Handler& handler() {
  static auto* const kHandler = new Handler;
  return *kHandler;
}

}  // namespace

void warn(const Location& where, const std::string& message) {
  std::unique_lock lock(handler().mutex);
  const auto handle = handler().handle;
  lock.unlock();
  if (handle) return handle(Error(where, message).what());
  std::fputs(Error(where, fmt::format("warning: {}\n", message)).what(), stderr);
}

void set_warning_handler(std::function<void(const std::string&)> handle) {
  const std::scoped_lock lock(handler().mutex);
  handler().handle.swap(handle);
}

}  // namespace meshloom
