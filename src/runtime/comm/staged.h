// Lets a communicator of the host serve devices whose memory is elsewhere.
#pragma once

#include <memory>

#include "runtime/comm/communicator.h"
#include "runtime/platform.h"

namespace meshloom::runtime {

// Inputs are downloaded at the start, and outputs uploaded at the wait.
std::unique_ptr<Communicator> staged(std::unique_ptr<Communicator> on_host, Platform& platform,
                                     int64_t devices);

}  // namespace meshloom::runtime
