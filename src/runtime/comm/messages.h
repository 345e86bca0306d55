// Collectives between processes, as messages from device to device.
#pragma once

#include <memory>

#include "runtime/comm/communicator.h"
#include "runtime/program.h"

namespace meshloom::runtime {

class World;

// It serves a step of `world`. A reduction gives the same bits as between threads.
std::unique_ptr<Communicator> message_communicator(World& world, const Program& program);

}  // namespace meshloom::runtime
