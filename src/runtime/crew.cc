#include "runtime/crew.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/locks.h"
#include "runtime/settings.h"

namespace meshloom::runtime {

Crew& Crew::of(int64_t devices) {
  // Never destroyed: after a fork, the parent's crews have no threads to join.
  static auto& crews = *new std::map<std::pair<uint64_t, int64_t>, Crew>;
  const std::pair key(fork_depth(), devices);
  const auto found = crews.find(key);
  if (found != crews.end()) return found->second;
  return crews.try_emplace(key, static_cast<int>(devices), thread_count()).first->second;
}

Crew::Crew(int devices, int threads)
    : occupancy_(std::max(devices, threads) > core_count() ? Occupancy::Oversubscribed
                                                           : Occupancy::CoreEach),
      devices_(devices, occupancy_) {
  for (int rank = 0; rank < devices; ++rank) {
    cores_.emplace_back(std::max(1, threads / devices), occupancy_);
  }
}

}  // namespace meshloom::runtime
