// The packed forms of one placed tensor. See Packing in runtime/program.h.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/platform.h"

namespace meshloom::runtime {

// Read and written only under the call mutex.
struct PackedCopy {
  std::vector<int64_t> variant;  // the size, then the task count and scalars of each rank
  uint64_t first_call = 0;       // the call that first asked for it
  std::vector<Memory> shards;    // empty until a second call asks
  bool filled = false;
};

class PackedCopies {
 public:
  // Finds a copy, or starts one that has no memory yet. Only the last few variants of a key are
  // remembered, so that ever-changing scalars cannot fill the memory.
  std::shared_ptr<PackedCopy> request(const std::string& key, const std::vector<int64_t>& variant,
                                      uint64_t call);

 private:
  std::map<std::string, std::vector<std::shared_ptr<PackedCopy>>> by_key_;  // latest use last
};

}  // namespace meshloom::runtime
