// A collective is two barriers. Members publish their buffers before the first, work directly on
// each other's between the two, and have their own back after the second.
#include "runtime/communicator.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "runtime/collective.h"
#include "runtime/platform.h"
#include "runtime/reduce.h"

namespace meshloom::runtime {
namespace {

// Up to this many bytes over the whole group, reading them all beats writing to other cores.
constexpr int64_t kSmallAllReduce = int64_t{16} << 10;
// A piece stays in the L1 cache between being reduced and being handed out.
constexpr int64_t kPieceBytes = int64_t{8} << 10;

// One member's view of a collective, between the barriers.
struct Exchange {
  const Collective& collective;
  int64_t elements;
  int64_t self;                          // its coordinate
  std::vector<const std::byte*> inputs;  // by coordinate
  std::vector<std::byte*> outputs;

  int64_t members() const { return std::ssize(inputs); }
  int64_t width() const { return byte_width(collective.dtype); }
  int64_t bytes() const { return elements * width(); }

  void reduce_to(std::byte* out, int64_t start, int64_t count) const {
    reduce(collective.dtype, collective.reducer, inputs, start, count, out);
  }

  // Each member reduces one slice, of whole cache lines, into everyone's output.
  void all_reduce() const {
    if (bytes() * members() <= kSmallAllReduce) return reduce_to(outputs[self], 0, elements);
    const int64_t slice = round_up((elements + members() - 1) / members(), kAlignment / width());
    const int64_t end = std::min(elements, (self + 1) * slice);
    const int64_t piece = kPieceBytes / width();
    for (int64_t start = self * slice; start < end; start += piece) {
      const int64_t count = std::min(piece, end - start);
      std::byte* reduced = outputs[self] + start * width();
      reduce_to(reduced, start, count);
      for (int64_t peer = 0; peer < members(); ++peer) {
        if (peer != self) std::memcpy(outputs[peer] + start * width(), reduced, count * width());
      }
    }
  }

  void reduce_scatter() const {
    const int64_t chunk = elements / members();
    reduce_to(outputs[self], self * chunk, chunk);
  }

  // Joins the same `chunk` bytes of every member's input.
  void collect(int64_t offset, int64_t chunk) const {
    for (int64_t peer = 0; peer < members(); ++peer) {
      std::memcpy(outputs[self] + peer * chunk, inputs[peer] + offset, chunk);
    }
  }

  void permute() const {
    for (const auto& [source, target] : collective.pairs) {
      if (target != self) continue;
      std::memcpy(outputs[self], inputs[source], bytes());
      return;
    }
    std::memset(outputs[self], 0, bytes());
  }

  void perform() const {
    switch (collective.kind) {
      case Collective::Kind::AllReduce: return all_reduce();
      case Collective::Kind::AllGather: return collect(0, bytes());
      case Collective::Kind::ReduceScatter: return reduce_scatter();
      case Collective::Kind::AllToAll:
        return collect(self * (bytes() / members()), bytes() / members());
      case Collective::Kind::Permute: return permute();
    }
  }
};

}  // namespace

Communicator::Communicator(int64_t devices, Occupancy occupancy, Seconds timeout)
    : members_(devices), occupancy_(occupancy), timeout_(timeout) {
  for (Member& member : members_) member.barriers = std::vector<std::atomic<uint64_t>>(devices);
}

void Communicator::run(int64_t rank, const Collective& collective, int64_t elements,
                       const std::byte* input, std::byte* output) {
  if (elements == 0) return;
  const std::vector<int64_t> group = group_of(collective.axes, rank);
  Member& self = members_[rank];
  self.input = input;
  self.output = output;
  barrier(rank, group);

  Exchange exchange{collective, elements, coordinate(collective.axes, rank)};
  exchange.inputs.reserve(group.size());
  exchange.outputs.reserve(group.size());
  for (const int64_t peer : group) {
    exchange.inputs.push_back(members_[peer].input);
    exchange.outputs.push_back(members_[peer].output);
  }
  exchange.perform();

  barrier(rank, group);
  self.traffic += traffic_of(collective, elements);
}

// Counts are kept by pair, since manual code may run a collective in only some of its groups.
void Communicator::barrier(int64_t rank, std::span<const int64_t> group) {
  for (const int64_t peer : group) ++members_[rank].barriers[peer];
  members_[rank].arrived.notify();
  for (const int64_t peer : group) {
    Member& member = members_[peer];
    const uint64_t reached = members_[rank].barriers[peer];
    const auto over = [&] { return member.barriers[rank] >= reached || aborted_; };
    if (!member.arrived.wait(occupancy_, over, timeout_)) {
      fail("rank {} did not arrive within {} s; set MESHLOOM_TIMEOUT to wait longer", peer,
           timeout_.count());
    }
  }
  if (aborted_) fail("another rank failed");
}

void Communicator::abort(std::string reason) {
  if (aborted_.exchange(true)) return;
  abort_reason_ = std::move(reason);
  for (Member& member : members_) member.arrived.notify();
}

int64_t Communicator::bytes_per_device() const {
  return std::llround(std::ranges::max_element(members_, {}, &Member::traffic)->traffic);
}

}  // namespace meshloom::runtime
