// The threads that run programs of one device count. Every executable uses the same ones.
#pragma once

#include <cstdint>
#include <deque>

#include "runtime/thread_pool.h"

namespace meshloom::runtime {

class Crew {
 public:
  // The caller holds the call mutex for as long as it uses the crew.
  static Crew& of(int64_t devices);

  // The devices get equal shares of `threads`, and at least one each.
  Crew(int devices, int threads);

  Occupancy occupancy() const { return occupancy_; }
  ThreadPool& devices() { return devices_; }                // thread r is the device of rank r
  ThreadPool& cores(int64_t rank) { return cores_[rank]; }  // led by that device's thread

 private:
  Occupancy occupancy_;
  ThreadPool devices_;
  std::deque<ThreadPool> cores_;
};

}  // namespace meshloom::runtime
