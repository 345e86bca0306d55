// Persistent threads that share one job at a time.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "runtime/event.h"

namespace meshloom::runtime {

// Thread 0 is the caller, of which there is one at a time. The others start when first needed.
// Work must not throw.
class ThreadPool {
 public:
  ThreadPool(int size, Occupancy occupancy);
  ~ThreadPool();

  int size() const { return size_; }

  // Covers [0, tasks) with calls of `work(begin, end, thread)`. Threads take chunks as they come
  // free, so one that is slow to wake delays nothing.
  template <typename Work>
  void for_tasks(int64_t tasks, const Work& work) {
    if (size_ == 1 || tasks == 1) return work(0, tasks, 0);
    share(job_of(work), tasks);
  }

  // Calls `work(thread)` on every thread, so the calls may wait for each other.
  template <typename Work>
  void on_each_thread(const Work& work) {
    if (size_ == 1) return work(0);
    assign(job_of([&](int64_t /*begin*/, int64_t /*end*/, int thread) { work(thread); }));
  }

 private:
  // A reference to a callable. Unlike std::function, it never allocates.
  struct Job {
    const void* work;
    void (*invoke)(const void* work, int64_t begin, int64_t end, int thread);
  };

  template <typename Work>
  static Job job_of(const Work& work) {
    return {&work, [](const void* erased, int64_t begin, int64_t end, int thread) {
              (*static_cast<const Work*>(erased))(begin, end, thread);
            }};
  }

  void share(Job job, int64_t tasks);
  void assign(Job job);
  void prepare(Job job, int64_t tasks);
  void serve(int thread);
  void take_chunks(int thread);
  void run(int64_t begin, int64_t end, int thread);
  void wait_until_finished();

  const int size_;
  const Occupancy occupancy_;
  std::vector<std::thread> threads_;

  // A thread reads these only while it holds unfinished tasks, so never during `prepare`.
  Job job_{};
  int64_t tasks_ = 0;

  alignas(kCacheLine) std::atomic<int64_t> unclaimed_ = 0;  // of a shared job: its last tasks
  std::atomic<uint64_t> assignments_ = 0;                   // jobs given to every thread so far
  std::atomic<bool> stopping_ = false;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_ = 0;
  alignas(kCacheLine) Event posted_;
  Event finished_;
};

}  // namespace meshloom::runtime
