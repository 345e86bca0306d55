// Oversees one run: every wait in it has a deadline, and ends when anything fails anywhere.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/event.h"

namespace meshloom::runtime {

// Why a wait is not over yet.
struct Delay {
  std::string waiter;     // "rank 0"
  std::string place;      // "all_reduce at model.loom:3:7"
  std::string missing;    // "rank 1"
  bool hopeless = false;  // that one has finished
};

class Watch {
 public:
  using Explain = std::function<Delay()>;
  using News = std::function<std::optional<std::string>()>;  // why another process has failed

  // The run is also stopped by an interrupt of the calling thread.
  Watch(Seconds timeout, Occupancy occupancy, News news = {});

  // The first reason is kept.
  void abort(std::string reason);
  // Throws an Error with that reason, if there is one by now.
  void check();
  std::optional<std::string> reason() const;

  // These two throw as `check` does, and abort the run when the time is up. The first is for a
  // condition that another thread brings about, and the second for one that only asking reveals.
  template <typename Condition, typename Explanation>
  void await(Event& event, const Condition& holds, const Explanation& explain) {
    if (event.wait(occupancy_, holds, kSlice)) return;
    persist([&] { return event.wait(Occupancy::Oversubscribed, holds, kSlice); }, explain);
  }
  void poll(const std::function<bool()>& holds, const Explain& explain);

 private:
  using Clock = std::chrono::steady_clock;

  // For how long a waiting thread may miss a failure.
  static constexpr std::chrono::milliseconds kSlice{10};

  void persist(const std::function<bool()>& try_for_a_slice, const Explain& explain);

  const Seconds timeout_;
  const Occupancy occupancy_;
  const News news_;
  const std::atomic<bool>& interrupted_;
  std::atomic<Clock::time_point> last_news_;
  std::atomic<bool> aborted_ = false;
  mutable std::mutex mutex_;
  std::optional<std::string> reason_;
};

}  // namespace meshloom::runtime
