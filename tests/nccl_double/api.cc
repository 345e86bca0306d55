// A strict stand-in for NCCL on simulated GPUs, declared by the real nccl.h. Communicators must be
// non-blocking, and a call does nothing until it has been polled twice.
//
// NCCL_DOUBLE_LOG names a file that gets a line for each call. With NCCL_DOUBLE_FAIL=KIND, calls of
// that kind fail on rank 1 once the stream reaches them. With NCCL_DOUBLE_HANG, aborts never end.
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "calls.h"

using nccl_double::Call;
using nccl_double::Misuse;
using nccl_double::Stream;
using std::to_string;

// Never freed, so that a use after an abort is seen.
struct ncclComm : nccl_double::Member {  // NOLINT(readability-identifier-naming)
  std::function<bool()> pending;         // true once the last call is over
  int polls = 0;
  int splits = 0;
  Stream* stream = nullptr;
  std::atomic<ncclResult_t> error = ncclSuccess;
};

namespace {

struct Group {
  int depth = 0;
  ncclComm_t comm = nullptr;
  std::vector<Call> calls;
};

thread_local Group group;
std::mutex mutex;
std::string last_error;

void record(const std::string& line) {
  const char* path = std::getenv("NCCL_DOUBLE_LOG");
  if (path != nullptr) std::ofstream(path, std::ios::app) << line + "\n";
}

void require(bool holds, const char* rule) {
  if (!holds) throw Misuse(rule);
}

ncclResult_t guarded(const std::function<ncclResult_t()>& action) {
  try {
    return action();
  } catch (const nccl_double::Aborted&) {
    return ncclSuccess;
  } catch (const std::exception& error) {
    const bool is_misuse = dynamic_cast<const Misuse*>(&error) != nullptr;
    if (is_misuse) record(std::string("Misuse ") + error.what());
    const std::lock_guard lock(mutex);
    last_error = error.what();
    return is_misuse ? ncclInvalidUsage : ncclSystemError;
  }
}

void require_idle(ncclComm_t comm) {
  require(comm != nullptr, "the communicator is null");
  require(!comm->aborted, "the communicator has been aborted");
  require(!comm->pending, "the communicator's last call is still in progress");
}

// Reads only as far as `size`, as NCCL does.
void check(const ncclConfig_t* given) {
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  ncclConfig_t config = defaults;
  require(given != nullptr && given->size <= sizeof config, "the configuration is too long");
  std::memcpy(&config, given, given->size);
  require(config.magic == defaults.magic && config.version <= defaults.version &&
              config.cgaClusterSize == defaults.cgaClusterSize &&
              config.minCTAs == defaults.minCTAs && config.maxCTAs == defaults.maxCTAs &&
              config.netName == defaults.netName && config.splitShare == defaults.splitShare &&
              config.trafficClass == defaults.trafficClass,
          "the configuration was not initialized as NCCL_CONFIG_INITIALIZER does");
  require(config.blocking == 0, "a blocking communicator cannot be aborted safely");
  require(group.depth == 0, "communicators must not be made in a group");
}

ncclResult_t defer(ncclComm_t comm, std::function<bool()> rest) {
  comm->pending = std::move(rest);
  comm->polls = 0;
  return ncclInProgress;
}

// Each rank posts `text`. Once all have, `then` gets the texts.
ncclResult_t meet(ncclComm_t comm, const std::string& name, const std::string& text,
                  const std::function<void(const std::vector<std::string>&)>& then) {
  require(!comm->board.peek(name + "-" + to_string(comm->rank)), "a rank has come twice");
  comm->board.post(name + "-" + to_string(comm->rank), text);
  return defer(comm, [=] {
    std::vector<std::string> texts;
    for (int rank = 0; rank < comm->size; ++rank) {
      const std::optional<std::string> theirs = comm->board.peek(name + "-" + to_string(rank));
      if (!theirs) return false;
      texts.push_back(*theirs);
    }
    then(texts);
    return true;
  });
}

void launch(ncclComm_t comm, const std::vector<Call>& calls) {
  const char* doomed = std::getenv("NCCL_DOUBLE_FAIL");
  const bool fails = doomed != nullptr && calls[0].kind == doomed && comm->rank == 1;
  auto* work = new std::function<void()>([=] {
    const ncclResult_t result = guarded([&] {
      if (fails) throw std::runtime_error("the network is down");
      perform(*comm, calls, comm->stream);
      return ncclSuccess;
    });
    if (result == ncclSuccess) return;
    comm->error = result;
    // The kernel of a failed call spins until it is aborted.
    guarded([&] { return comm->board.await("nothing", comm->aborted), ncclSuccess; });
  });
  const auto run = [](void* data) {
    (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(data)))();
  };
  comm->stream->enqueue(comm->stream, run, work);
}

ncclResult_t add(ncclComm_t comm, cudaStream_t handle, const Call& call) {
  ncclGroupStart();
  const ncclResult_t result = guarded([&] {
    require_idle(comm);
    auto* stream = reinterpret_cast<Stream*>(handle);
    require(stream != nullptr, "communication must not be on the default stream");
    if (const char* reason = stream->refusal(stream)) throw Misuse(reason);
    if (comm->stream == nullptr) comm->stream = stream;
    require(comm->stream == stream, "a communicator must keep to one stream");
    require(group.comm == nullptr || group.comm == comm, "a group must keep to one communicator");
    require(call.peer < comm->size && (call.peer >= 0 || !call.is_point_to_point()),
            "the peer is not in the communicator");
    record(call.kind + " " + to_string(call.count) + " " + to_string(call.type));
    group.comm = comm;
    group.calls.push_back(call);
    return ncclSuccess;
  });
  const ncclResult_t ended = ncclGroupEnd();
  return result != ncclSuccess ? result : ended;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "unhandled system error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  thread_local std::string copy;
  const std::lock_guard lock(mutex);
  return (copy = last_error).c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string path = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  *id = {};
  path.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return guarded([&] {
    check(config);
    require(rank >= 0 && rank < size, "the rank is out of range");
    require(std::filesystem::is_directory(id.internal), "the id is not from ncclGetUniqueId");
    record("Init");
    *comm = new ncclComm{{{id.internal}, "all", rank, size}};
    return meet(*comm, "init", to_string(size), [size](const std::vector<std::string>& sizes) {
      require(std::ranges::count(sizes, to_string(size)) == size, "the ranks differ on the size");
    });
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part,
                           ncclConfig_t* config) {
  return guarded([&] {
    require_idle(comm);
    check(config);
    require(color >= 0 || color == NCCL_SPLIT_NOCOLOR, "the color is negative");
    record("Split");
    *part = NCCL_COMM_NULL;
    const std::string name = comm->name + "." + to_string(comm->splits++);
    const std::string mine = to_string(color) + " ";
    return meet(comm, name + "-split", mine + to_string(key), [=](const auto& texts) {
      if (color == NCCL_SPLIT_NOCOLOR) return;
      auto* made = new ncclComm{{comm->board, name + "." + to_string(color)}};
      for (int rank = 0; rank < comm->size; ++rank) {
        if (!texts[rank].starts_with(mine)) continue;
        ++made->size;
        const int their_key = std::stoi(texts[rank].substr(mine.size()));
        if (std::pair(their_key, rank) < std::pair(key, comm->rank)) ++made->rank;
      }
      defer(*part = made, [] { return true; });
    });
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return guarded([&] {
    require(comm != nullptr && !comm->aborted, "the communicator is null or has been aborted");
    if (comm->pending && ++comm->polls > 1 && comm->pending()) comm->pending = nullptr;
    *state = comm->pending && comm->error == ncclSuccess ? ncclInProgress : comm->error.load();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return guarded([&] {
    require(!comm->aborted.exchange(true), "the communicator is aborted twice");
    record("Abort");
    if (std::getenv("NCCL_DOUBLE_HANG") != nullptr) comm->board.await("nothing", false);
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return guarded([] {
    require(group.depth > 0, "there is no group to end");
    if (--group.depth > 0 || group.calls.empty()) return ncclSuccess;
    const Group ended = std::exchange(group, {});
    return defer(ended.comm, [ended] { return launch(ended.comm, ended.calls), true; });
  });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add(comm, stream, {"AllReduce", from, to, count, type, op});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(comm, stream, {"AllGather", from, to, count, type});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add(comm, stream, {"ReduceScatter", from, to, count, type, op});
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(comm, stream, {"Broadcast", from, to, count, type, ncclNumOps, root});
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return add(comm, stream, {"Reduce", from, to, count, type, op, root});
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add(comm, stream, {"Send", from, nullptr, count, type, ncclNumOps, peer});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(comm, stream, {"Recv", nullptr, to, count, type, ncclNumOps, peer});
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
