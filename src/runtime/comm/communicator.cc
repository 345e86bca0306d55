#include "runtime/comm/communicator.h"

#include "core/format.h"

namespace meshloom::runtime {

Delay Operation::waits_for(int64_t peer) const {
  return {fmt::format("rank {}", rank), describe(*collective), fmt::format("rank {}", peer)};
}

}  // namespace meshloom::runtime
