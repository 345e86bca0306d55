// What NCCL's communication does once a stream reaches it.
#pragma once

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "board.h"
#include "stream_abi.h"

namespace nccl_double {

using Stream = meshloom::simulator::StreamAbi;

struct Call {
  std::string kind;  // "AllReduce", "Send", ...
  const void* from;
  void* to;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclNumOps;
  int peer = -1;  // or root

  bool is_point_to_point() const { return kind == "Send" || kind == "Recv"; }
};

// One rank's view of a communicator.
struct Member {
  Board board;
  std::string name;
  int rank = 0;
  int size = 0;
  std::atomic<bool> aborted = false;
  std::map<std::string, int> notes;  // so far, by the start of their name
};

// Does the calls of one group, and returns when all are over. A send is over only once it has been
// received. Throws Misuse if another rank's matching call is of another kind, count, type, reducer
// or root, or is on the same GPU.
void perform(Member& member, const std::vector<Call>& calls, Stream* stream);

}  // namespace nccl_double
