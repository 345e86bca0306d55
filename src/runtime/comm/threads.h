// Communication between the threads of one process, through each other's memory.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/comm/communicator.h"

namespace meshloom::runtime {

// For every kind but sends and receives. A reduction combines the members in order.
std::unique_ptr<Communicator> thread_communicator(int64_t devices);

// For sends and receives.
std::unique_ptr<Communicator> thread_mailboxes(int64_t devices);

}  // namespace meshloom::runtime
