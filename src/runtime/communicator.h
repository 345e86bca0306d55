// Collectives between the threads of one process, through each other's memory.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/event.h"
#include "runtime/program.h"

namespace meshloom::runtime {

// Serves one run of a program. Each rank calls from a thread of its own, and any two must make
// the calls that they share in the same order.
class Communicator {
 public:
  Communicator(int64_t devices, Occupancy occupancy, Seconds timeout);

  // Every member of a group gets the same bits from a reduction. Throws an Error if a member does
  // not arrive in time, or after `abort`. Then the others may still be using `input` and `output`,
  // which must stay until all of them have returned.
  void run(int64_t rank, const Collective& collective, int64_t elements, const std::byte* input,
           std::byte* output);

  // Ends every wait, now and later. The first reason is kept.
  void abort(std::string reason);
  bool aborted() const { return aborted_; }

  // These two are for when every rank has returned.
  const std::string& abort_reason() const { return abort_reason_; }
  int64_t bytes_per_device() const;  // by traffic_of, on the busiest rank

 private:
  struct alignas(kCacheLine) Member {
    std::vector<std::atomic<uint64_t>> barriers;  // by peer: how many it has reached with that one
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
    alignas(kCacheLine) Event arrived;
    double traffic = 0;
  };

  void barrier(int64_t rank, std::span<const int64_t> group);

  std::vector<Member> members_;
  Occupancy occupancy_;
  Seconds timeout_;
  std::atomic<bool> aborted_ = false;
  std::string abort_reason_;
};

}  // namespace meshloom::runtime
