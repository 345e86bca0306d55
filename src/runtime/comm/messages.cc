// Each member sends straight to those that need its data, which moves no more bytes than a ring and
// takes one round. A large all-reduce, reduce or broadcast takes two: each member collects and
// reduces one slice, and then hands it out.
#include "runtime/comm/messages.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "runtime/comm/exchange.h"
#include "runtime/comm/world.h"
#include "runtime/cpu_platform.h"
#include "runtime/reduce.h"
#include "runtime/workspace.h"

namespace meshloom::runtime {
namespace {

using Kind = Collective::Kind;

// Up to this many bytes from one member, a second round costs more than it saves.
constexpr int64_t kSmall = int64_t{16} << 10;

// Between two devices, messages keep their order within a lane. Each kind has its own, so that a
// mismatch gives no wrong answer; then come the second rounds, and then the channels.
constexpr int64_t kSecondRound = static_cast<int64_t>(Kind::Receive) + 1;

// One operation that is under way.
struct Transfer {
  Operation op;
  Arena scratch{*cpu_platform(), 0};
  Wire::Batch parts;  // of what this member reduces
  Wire::Batch rest;
  std::vector<const std::byte*> inputs;  // where those parts lie; empty once they are reduced
  int64_t count = 0;
  std::byte* total = nullptr;
  bool hands_out = false;
};

// A send that its rank has not waited for.
struct Parcel {
  Operation op;
  std::vector<std::byte> data;
  Wire::Batch batch;
};

class MessageCommunicator final : public Communicator {
 public:
  MessageCommunicator(World& world, const Program& program)
      : world_(world), wire_(world.wire()), devices_(program.signature.devices), ranks_(devices_) {
    for (const Instruction& instruction : program.instructions) {
      const auto* start = std::get_if<Start>(&instruction);
      if (start == nullptr) continue;
      channels_.emplace(start->collective.channel, kSecondRound + 1 + channels_.size());
    }
    for (const int64_t rank : devices_of(&world, devices_).ranks()) {
      ranks_[rank].transfers.resize(kMaxUnderWay);
    }
  }

  std::string_view name() const override { return "mpi"; }

  void start(const Operation& op, Watch& /*watch*/) override {
    Transfer& transfer = ranks_[op.rank].transfers[op.slot];
    transfer.op = op;
    switch (op.collective->kind) {
      case Kind::AllGather: return start_joining(transfer, 0, op.bytes());
      case Kind::AllToAll:
        return start_joining(transfer, op.bytes() / op.members(), op.bytes() / op.members());
      case Kind::Send: return start_parcel(op);
      case Kind::Permute:
      case Kind::Receive:
        if (op.seat->gets) receive(transfer.rest, op, op.seat->source, op.output, op.bytes());
        if (op.seat->gives) send(transfer.rest, op, op.seat->target, op.input, op.bytes());
        return;
      default: return start_reducing(transfer);
    }
  }

  void wait(const Operation& op, Watch& watch) override {
    Transfer& transfer = ranks_[op.rank].transfers[op.slot];
    const auto is_over = [&] {
      advance(op.rank);
      return transfer.inputs.empty() && wire_.test(transfer.rest);
    };
    watch.poll(is_over, [&] {
      const Wire::Batch& batch = transfer.parts.empty() ? transfer.rest : transfer.parts;
      return op.waits_for(batch.back()->peer.rank);
    });
  }

  void advance(int64_t rank) override {
    Rank& self = ranks_[rank];
    while (!self.reducing.empty() && wire_.test(self.reducing.front()->parts)) {
      finish_reducing(*self.reducing.front());
      self.reducing.pop_front();
    }
    while (!self.parcels.empty() && wire_.test(self.parcels.front().batch)) {
      self.parcels.pop_front();
    }
    for (Transfer& transfer : self.transfers) {
      if (transfer.inputs.empty() && !transfer.rest.empty()) wire_.test(transfer.rest);
    }
  }

  void leave(int64_t rank, Watch& watch) override {
    const std::deque<Parcel>& parcels = ranks_[rank].parcels;
    watch.poll([&] { return advance(rank), parcels.empty(); },
               [&] { return parcels[0].op.waits_for(parcels[0].op.seat->target); });
  }

 private:
  struct Rank {
    std::vector<Transfer> transfers;  // by slot
    std::deque<Transfer*> reducing;
    std::deque<Parcel> parcels;
  };

  // The devices of a process are consecutive, so their remainders tell them apart.
  int64_t tag_of(const Operation& op, int64_t from, int64_t to, bool is_second) const {
    const Collective& c = *op.collective;
    const int64_t lane = is_second ? kSecondRound
                         : c.kind == Kind::Send || c.kind == Kind::Receive
                             ? channels_.at(c.channel)
                             : static_cast<int>(c.kind);
    const int64_t most = (devices_ + world_.processes() - 1) / world_.processes();
    return (lane * most + from % most) * most + to % most;
  }

  void send(Wire::Batch& batch, const Operation& op, int64_t to, const std::byte* data,
            int64_t bytes, bool is_second = false) {
    wire_.send(batch, world_.peer(to, devices_), tag_of(op, op.rank, to, is_second), data, bytes);
  }

  void receive(Wire::Batch& batch, const Operation& op, int64_t from, std::byte* data,
               int64_t bytes, bool is_second = false) {
    wire_.receive(batch, world_.peer(from, devices_), tag_of(op, from, op.rank, is_second), data,
                  bytes);
  }

  // Each begins with its neighbour, so that no member is everyone's first.
  template <typename Visit>
  static void for_each_other(const Operation& op, const Visit& visit) {
    for (int64_t i = 1; i < op.members(); ++i) {
      const int64_t position = (op.seat->position + i) % op.members();
      visit(position, op.team()[position]);
    }
  }

  void start_parcel(const Operation& op) {
    Parcel& parcel =
        ranks_[op.rank].parcels.emplace_back(Parcel{op, {op.input, op.input + op.bytes()}});
    send(parcel.batch, op, op.seat->target, parcel.data.data(), op.bytes());
  }

  // Member i gets the `chunk` bytes at i * `stride` of every input.
  void start_joining(Transfer& transfer, int64_t stride, int64_t chunk) {
    const Operation& op = transfer.op;
    for_each_other(op, [&](int64_t i, int64_t peer) {
      receive(transfer.rest, op, peer, op.output + i * chunk, chunk);
      send(transfer.rest, op, peer, op.input + i * stride, chunk);
    });
    std::memcpy(op.output + op.seat->position * chunk, op.input + op.seat->position * stride,
                chunk);
  }

  static bool gives(const Operation& op, int64_t position) {
    return op.collective->kind != Kind::Broadcast || position == 0;
  }

  static bool gets(const Operation& op, int64_t position) {
    return op.collective->kind != Kind::Reduce || position == 0;
  }

  // A broadcast is the reduction of one input.
  void start_reducing(Transfer& transfer) {
    const Operation& op = transfer.op;
    const int64_t self = op.seat->position;
    const int64_t width = byte_width(op.collective->dtype);
    const bool scatters = op.collective->kind == Kind::ReduceScatter;
    transfer.hands_out = !scatters && op.members() > 2 && op.bytes() * op.members() > kSmall;
    const auto reduced_by = [&](int64_t i) {
      if (scatters) return Slice{i * (op.elements / op.members()), op.elements / op.members()};
      return transfer.hands_out ? slice_of(op, i) : Slice{0, gets(op, i) ? op.elements : 0};
    };

    const Slice own = reduced_by(self);
    const int64_t pitch = round_up(own.count * width, kAlignment);
    std::byte* scratch = transfer.scratch.reserve(pitch * op.members());
    transfer.count = own.count;
    transfer.total =
        !op.seat->gets ? scratch + self * pitch : op.output + (scatters ? 0 : own.start * width);
    for (int64_t i = 0; i < op.members() && gives(op, i); ++i) {
      transfer.inputs.push_back(i == self ? op.input + own.start * width : scratch + i * pitch);
    }
    for_each_other(op, [&](int64_t i, int64_t peer) {
      const auto [start, count] = reduced_by(i);
      if (gives(op, i)) receive(transfer.parts, op, peer, scratch + i * pitch, own.count * width);
      if (op.seat->gives) send(transfer.rest, op, peer, op.input + start * width, count * width);
      if (transfer.hands_out && op.seat->gets) {
        receive(transfer.rest, op, peer, op.output + start * width, count * width, true);
      }
    });
    ranks_[op.rank].reducing.push_back(&transfer);
  }

  void finish_reducing(Transfer& transfer) {
    const Operation& op = transfer.op;
    const Collective& collective = *op.collective;
    reduce(collective.dtype, collective.reducer, transfer.inputs, 0, transfer.count,
           transfer.total);
    transfer.inputs.clear();
    if (!transfer.hands_out) return;
    for_each_other(op, [&](int64_t i, int64_t peer) {
      if (!gets(op, i)) return;
      send(transfer.rest, op, peer, transfer.total, transfer.count * byte_width(collective.dtype),
           true);
    });
  }

  World& world_;
  Wire& wire_;
  const int64_t devices_;
  std::map<int64_t, int64_t> channels_;  // their lanes
  std::vector<Rank> ranks_;
};

}  // namespace

std::unique_ptr<Communicator> message_communicator(World& world, const Program& program) {
  return std::make_unique<MessageCommunicator>(world, program);
}

}  // namespace meshloom::runtime
