#include "runtime/comm/watch.h"

#include <utility>

#include "core/error.h"
#include "core/interrupt.h"
#include "runtime/comm/last_words.h"

namespace meshloom::runtime {
namespace {

// MPI moves data only while it is polled, so a poller keeps its core until a wait looks long.
constexpr std::chrono::milliseconds kBusyTime{100};
constexpr std::chrono::microseconds kNap{100};

}  // namespace

Watch::Watch(Seconds timeout, Occupancy occupancy, News news)
    : timeout_(timeout),
      occupancy_(occupancy),
      news_(std::move(news)),
      interrupted_(interrupt_flag()),
      last_news_(Clock::now()) {}

void Watch::abort(std::string reason) {
  const std::lock_guard lock(mutex_);
  if (!reason_) reason_ = std::move(reason);
  aborted_ = true;
}

std::optional<std::string> Watch::reason() const {
  const std::lock_guard lock(mutex_);
  return reason_;
}

void Watch::check() {
  if (interrupted_) abort("interrupted");
  if (news_ && Clock::now() - last_news_.load() >= kSlice) {
    last_news_ = Clock::now();
    if (std::optional<std::string> failure = news_()) abort(*std::move(failure));
  }
  if (aborted_) throw Error(reason().value_or(""));
}

void Watch::poll(const std::function<bool()>& holds, const Explain& explain) {
  if (holds()) return;
  const Clock::time_point start = Clock::now();
  const auto try_for_a_slice = [&] {
    Clock::time_point now = Clock::now();
    for (const Clock::time_point until = now + kSlice; now < until; now = Clock::now()) {
      now - start < kBusyTime ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
      if (holds()) return true;
    }
    return false;
  };
  if (!try_for_a_slice()) persist(try_for_a_slice, explain);
}

void Watch::persist(const std::function<bool()>& try_for_a_slice, const Explain& explain) {
  const Clock::time_point start = Clock::now() - kSlice;
  LastWords last_words;
  while (true) {
    check();
    const auto [waiter, place, missing, hopeless] = explain();
    last_words.set(fmt::format("meshloom: {} was terminated in {}: {} had not arrived\n", waiter,
                               place, missing));
    if (try_for_a_slice()) return;
    if (hopeless) {
      abort(fmt::format("{} failed in {}: {} has finished without it", waiter, place, missing));
    } else if (Clock::now() - start >= timeout_) {
      abort(fmt::format(
          "{} failed in {}: {} did not arrive within {} s; set MESHLOOM_TIMEOUT to wait longer",
          waiter, place, missing, timeout_.count()));
    }
  }
}

}  // namespace meshloom::runtime
