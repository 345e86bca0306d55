#include "runtime/thread_pool.h"

#include <algorithm>
#include <system_error>

#include "core/error.h"

namespace meshloom::runtime {

ThreadPool::ThreadPool(int size, Occupancy occupancy) : size_(size), occupancy_(occupancy) {
  ensure(size >= 1, "a thread pool has a thread");
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  posted_.notify();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::share(Job job, int64_t tasks) {
  prepare(job, tasks);
  unclaimed_ = tasks;
  posted_.notify();
  take_chunks(0);
  wait_until_finished();
}

void ThreadPool::assign(Job job) {
  prepare(job, size_);
  ++assignments_;
  posted_.notify();
  run(0, 1, 0);
  wait_until_finished();
}

void ThreadPool::prepare(Job job, int64_t tasks) {
  try {
    while (std::ssize(threads_) + 1 < size_) {
      threads_.emplace_back(
          [this, thread = static_cast<int>(threads_.size()) + 1] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    fail("cannot start {} threads: {}", size_, error.what());
  }
  job_ = job;
  tasks_ = tasks;
  unfinished_ = tasks;
}

void ThreadPool::serve(int thread) {
  for (uint64_t done = 0; !stopping_;) {
    posted_.wait(occupancy_, [&] { return unclaimed_ > 0 || assignments_ != done || stopping_; });
    if (assignments_ != done) {
      ++done;
      run(thread, thread + 1, thread);
    }
    take_chunks(thread);
  }
}

// Chunks start long, so that a kernel can reuse what it has loaded, and shrink, so that the threads
// finish together. A claim depends on `unclaimed_` alone: if a slow thread's exchange succeeds in a
// later job than the one it looked at, that is still a sound claim on the later job.
void ThreadPool::take_chunks(int thread) {
  for (int64_t left = unclaimed_; left > 0;) {
    const int64_t chunk = std::max<int64_t>(1, left / (int64_t{2} * size_));
    if (!unclaimed_.compare_exchange_weak(left, left - chunk)) continue;
    run(tasks_ - left, tasks_ - left + chunk, thread);
    left = unclaimed_;
  }
}

void ThreadPool::run(int64_t begin, int64_t end, int thread) {
  job_.invoke(job_.work, begin, end, thread);
  if (unfinished_.fetch_sub(end - begin) == end - begin) finished_.notify();
}

void ThreadPool::wait_until_finished() {
  finished_.wait(occupancy_, [&] { return unfinished_ == 0; });
}

}  // namespace meshloom::runtime
