// The memory that an executable keeps on one device between calls.
#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor.h"
#include "runtime/block_pool.h"
#include "runtime/platform.h"

namespace meshloom::runtime {

// One block that grows to the largest size asked for. Growing loses its contents.
class Arena {
 public:
  Arena(Platform& platform, int64_t rank) : platform_(platform), rank_(rank) {}

  std::byte* reserve(int64_t bytes);
  void release();

 private:
  Platform& platform_;
  int64_t rank_;
  Memory memory_;
  int64_t bytes_ = 0;
};

struct Workspace {
  Workspace(Platform& platform, int64_t rank, const std::vector<Tensor>& host_constants);

  std::vector<Memory> constants;
  Arena arena;
  Arena packing_arena;
  BlockPool pool;  // results, and the shards of arguments that were not placed
};

}  // namespace meshloom::runtime
