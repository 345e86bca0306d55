#include "passes/distributed/step_cost.h"

#include <algorithm>

#include "passes/distributed/repack.h"

namespace meshloom::distributed {
namespace {

int64_t chunk_of(int64_t size, int64_t shards) { return (size + shards - 1) / shards; }

// How many of its blocks a member sends in a ring algorithm.
double blocks_sent(Step::Kind kind, double members) {
  using enum Step::Kind;
  switch (kind) {
    case AllGather:
    case ReduceScatter:
    case AllToAll: return members - 1;
    case AllReduce: return 2 * (members - 1) / members;
    case Permute: return 1;
    case Slice:
    case Unreduce: break;
  }
  return 0;
}

}  // namespace

Traffic traffic_of(Step::Kind kind, int64_t members, std::span<const Resplit> dims) {
  double block = 1;  // what the shards on the two sides have in common
  double operand = 1;
  double result = 1;
  for (const auto& [size, before, after] : dims) {
    block *= static_cast<double>(chunk_of(size, std::max(before, after)));
    operand *= static_cast<double>(chunk_of(size, before));
    result *= static_cast<double>(chunk_of(size, after));
  }
  const double blocks = blocks_sent(kind, static_cast<double>(members));
  Traffic traffic{blocks * block, blocks > 0 ? 1 : 0};

  for (const auto& [size, before, after] : dims) {
    const auto [coarse, fine] = std::minmax(before, after);
    if (coarse == fine || coarse == 1 || size % fine == 0) continue;
    const int64_t own = chunk_of(size, coarse);
    const int64_t joined = chunk_of(size, fine) * (fine / coarse);
    const bool splits = before < after;
    const int64_t rows = splits ? repack_width(size, own, joined) : repack_width(size, joined, own);
    traffic.elements += static_cast<double>(rows) * (splits ? operand : result) / own;
    traffic.collectives += rows > 0 ? 1 : 0;
  }
  return traffic;
}

}  // namespace meshloom::distributed
