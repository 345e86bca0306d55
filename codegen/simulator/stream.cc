#include "codegen/simulator/stream.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "codegen/simulator/gpu.h"

namespace meshloom::simulator {
namespace {

constexpr std::chrono::milliseconds kPause{50};
constexpr std::chrono::seconds kStuck{20};

}  // namespace

Stream::Stream() : thread_([this] { serve(); }) {}

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Stream::enqueue(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(work));
  changed_.notify_all();
}

uint64_t Stream::position() const {
  const std::lock_guard lock(mutex_);
  return finished_ + queue_.size();
}

bool Stream::has_reached(uint64_t position) {
  const std::lock_guard lock(mutex_);
  if (position > wanted_) changed_.notify_all();
  wanted_ = std::max(wanted_, position);
  return finished_ >= position;
}

void Stream::synchronize() {
  if (has_reached(position())) return;
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kStuck, [&] { return finished_ >= wanted_; })) {
    reject(Status::LaunchTimeout, "a stream is stuck, so a real GPU would hang here");
  }
}

void Stream::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    changed_.wait_for(lock, kPause, [&] { return is_closing_ || wanted_ > finished_; });
    const std::function<void()> work = std::move(queue_.front());
    lock.unlock();
    work();
    lock.lock();
    queue_.pop_front();
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace meshloom::simulator
