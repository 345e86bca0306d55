// How one thread waits for another: spin briefly, then yield, and only then sleep.
//
// Waking a sleeper takes tens of microseconds, which is longer than many kernels run. But a thread
// that spins while its partner lacks a core delays the very thing that it waits for.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace meshloom::runtime {

inline constexpr size_t kCacheLine = 64;

using Seconds = std::chrono::duration<double>;

enum class Occupancy : uint8_t { CoreEach, Oversubscribed };

// A waiter's condition must read sequentially consistent atomics alone, and whoever changes one
// calls `notify` afterwards. Then either the waiter sees the change or the notifier sees the
// waiter.
class Event {
 public:
  void notify() {
    if (sleepers_ == 0) return;
    {
      const std::lock_guard not_between_test_and_sleep(mutex_);
    }
    woken_.notify_all();
  }

  // Returns false if the time ran out.
  template <typename Condition>
  bool wait(Occupancy occupancy, const Condition& holds, std::optional<Seconds> timeout = {}) {
    if (holds()) return true;
    const bool held = occupancy == Occupancy::CoreEach ? poll(holds) : poll_oversubscribed(holds);
    return held || sleep(holds, timeout);
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kSpins = 64;
  static constexpr int kOversubscribedYields = 32;
  static constexpr std::chrono::milliseconds kYieldTime{1};
  static constexpr std::chrono::microseconds kSlowYield{5};

  static inline thread_local bool shares_core = false;

  static void pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
  }

  template <typename Condition>
  static bool poll_oversubscribed(const Condition& holds) {
    for (int i = 0; i < kOversubscribedYields; ++i) {
      std::this_thread::yield();
      if (holds()) return true;
    }
    return false;
  }

  // A slow yield shows that this thread shares its core after all. Two threads that yield to each
  // other stay together while another core idles, so the next wait sleeps: waking picks a core
  // anew.
  template <typename Condition>
  static bool poll(const Condition& holds) {
    for (int i = 0; i < kSpins; ++i) {
      pause();
      if (holds()) return true;
    }
    Clock::time_point now = Clock::now();
    for (const Clock::time_point until = now + kYieldTime; now < until;) {
      if (std::exchange(shares_core, false)) break;
      std::this_thread::yield();
      const Clock::time_point before = std::exchange(now, Clock::now());
      shares_core = now - before > kSlowYield;
      if (holds()) return true;
    }
    return false;
  }

  template <typename Condition>
  bool sleep(const Condition& holds, std::optional<Seconds> timeout) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    bool held = true;
    if (timeout) {
      held = woken_.wait_for(lock, *timeout, holds);
    } else {
      woken_.wait(lock, holds);
    }
    --sleepers_;
    return held;
  }

  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace meshloom::runtime
