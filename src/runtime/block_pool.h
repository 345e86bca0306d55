// Recycles the memory of one device's results, so that a repeated call takes no page faults.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/platform.h"

namespace meshloom::runtime {

// `bytes` rounded up by at most an eighth, so that nearby sizes can share blocks.
int64_t size_class(int64_t bytes);

// It keeps at most twice what the largest call has taken: a caller usually holds one call's results
// while it makes the next.
class BlockPool {
 public:
  BlockPool(Platform& platform, int64_t rank);

  void begin_call() { taken_in_call_ = 0; }
  // The block comes back with its last owner, on any thread, or is freed if the pool is gone.
  Memory take(int64_t bytes);

 private:
  class Shelf;

  Platform& platform_;
  int64_t rank_;
  int64_t taken_in_call_ = 0;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace meshloom::runtime
