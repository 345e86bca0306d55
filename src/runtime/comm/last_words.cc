#include "runtime/comm/last_words.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <string_view>

namespace meshloom::runtime {
namespace {

constinit std::atomic<const LastWords*> speaker = nullptr;
constinit std::array<char, 1024> text{};
constinit std::atomic<size_t> length = 0;

void on_terminate(int signal) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), length);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void LastWords::enable() {
  struct sigaction current{};
  sigaction(SIGTERM, nullptr, &current);
  if (current.sa_handler == SIG_DFL) std::signal(SIGTERM, on_terminate);
}

LastWords::~LastWords() {
  if (speaker != this) return;
  length = 0;
  speaker = nullptr;
}

void LastWords::set(const std::string& line) {
  const LastWords* nobody = nullptr;
  speaker.compare_exchange_strong(nobody, this);
  if (speaker != this || line == std::string_view(text.data(), length)) return;
  length = 0;
  length = line.copy(text.data(), text.size());
}

}  // namespace meshloom::runtime
