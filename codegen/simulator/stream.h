// A stream other than the default one, whose work is always finished on return.
//
// Work starts late: when somebody asks about it, or after a pause. So a reader that does not wait
// for it finds poison.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace meshloom::simulator {

class Stream {
 public:
  Stream();
  ~Stream();

  void enqueue(std::function<void()> work);
  uint64_t position() const;  // how much work has been put on it
  bool has_reached(uint64_t position);
  // Throws if the work goes on for so long that it must be stuck.
  void synchronize();

 private:
  void serve();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;  // with what is running
  uint64_t finished_ = 0;
  uint64_t wanted_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace meshloom::simulator
