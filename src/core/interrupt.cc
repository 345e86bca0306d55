#include "core/interrupt.h"

#include <csignal>

#include "core/error.h"

namespace meshloom {
namespace {

using Action = struct sigaction;

constinit std::atomic<bool> taken = false;
constinit std::atomic<bool> interrupted = false;
constinit const std::atomic<bool> kNever = false;
constinit thread_local bool is_inside = false;
Action previous;

void on_interrupt(int signal, siginfo_t* info, void* context) {
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(signal, info, context);
  } else {
    previous.sa_handler(signal);
  }
  interrupted = true;
}

}  // namespace

InterruptScope::InterruptScope() {
  if (taken.exchange(true)) return;
  sigaction(SIGINT, nullptr, &previous);
  is_open_ = previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN;
  taken = is_open_;
  if (!is_open_) return;
  interrupted = false;
  is_inside = true;
  Action ours = previous;
  ours.sa_flags |= SA_SIGINFO;
  ours.sa_sigaction = on_interrupt;
  sigaction(SIGINT, &ours, nullptr);
}

InterruptScope::~InterruptScope() {
  if (!is_open_) return;
  sigaction(SIGINT, &previous, nullptr);
  is_inside = false;
  taken = false;
}

const std::atomic<bool>& interrupt_flag() { return is_inside ? interrupted : kNever; }

void check_interrupt() {
  if (interrupt_flag()) fail("interrupted");
}

}  // namespace meshloom
