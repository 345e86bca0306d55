#include "calls.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

namespace nccl_double {
namespace {

using std::to_string;

template <typename Visitor>
auto with_type(ncclDataType_t type, const Visitor& visit) {
  switch (type) {
    case ncclInt8: return visit(int8_t{});
    case ncclUint8: return visit(uint8_t{});
    case ncclInt32: return visit(int32_t{});
    case ncclUint32: return visit(uint32_t{});
    case ncclInt64: return visit(int64_t{});
    case ncclUint64: return visit(uint64_t{});
    case ncclFloat16: return visit(__half{});
    case ncclBfloat16: return visit(__nv_bfloat16{});
    case ncclFloat32: return visit(float{});
    case ncclFloat64: return visit(double{});
    default: throw Misuse("there is no type " + to_string(type));
  }
}

size_t bytes_of(const Call& call) {
  return call.count * with_type(call.type, [](auto zero) { return sizeof zero; });
}

// As in NCCL, the extreme of a NaN and a number is the number.
template <typename T>
T combine(ncclRedOp_t op, T a, T b) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  switch (op) {
    case ncclSum: return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
    case ncclProd: return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
    case ncclMax: return a < b || a != a ? b : a;  // NOLINT(misc-redundant-expression)
    case ncclMin: return b < a || a != a ? b : a;  // NOLINT(misc-redundant-expression)
    default: throw Misuse("there is no reducer " + to_string(op));
  }
}

std::string reduce(const Call& call, const std::vector<std::string>& inputs) {
  std::string total = inputs[0];
  with_type(call.type, [&]<typename T>(T /*zero*/) {
    auto* totals = reinterpret_cast<T*>(total.data());
    for (size_t rank = 1; rank < inputs.size(); ++rank) {
      const auto* terms = reinterpret_cast<const T*>(inputs[rank].data());
      for (size_t i = 0; i < total.size() / sizeof(T); ++i) {
        totals[i] = combine(call.op, totals[i], terms[i]);
      }
    }
  });
  return total;
}

// A note is a line that must be the same on both sides, a line with the GPU, and the data.
class Performance {
 public:
  Performance(Member& member, Stream* stream) : self_(member), stream_(stream) {}

  // Returns the start of the name of the notes that belong to the call.
  std::string offer(const Call& call) {
    std::string name = self_.name;
    if (call.kind == "Send") name += "-" + to_string(self_.rank) + ">" + to_string(call.peer);
    if (call.kind == "Recv") name += "-" + to_string(call.peer) + ">" + to_string(self_.rank);
    name +=
        "-" + to_string(self_.notes[name + (call.is_point_to_point() ? call.kind : "")]++) + "-";
    if (call.kind == "Recv") return name;
    const size_t bytes = bytes_of(call) * (call.kind == "ReduceScatter" ? self_.size : 1);
    const bool gives = call.kind != "Broadcast" || call.peer == self_.rank;
    self_.board.post(name + to_string(self_.rank),
                     heading(call) + "\n" + to_string(stream_->gpu) + "\n" +
                         (gives ? std::string(locate(call.from, bytes), bytes) : ""));
    return name;
  }

  void collect(const Call& call, const std::string& name) const {
    if (call.kind == "Send") return;
    if (call.kind == "Recv") {
      write(call.to, read(call, name, call.peer));
      return self_.board.remove(name + to_string(call.peer));
    }
    std::vector<std::string> inputs(self_.size);
    for (int rank = 0; rank < self_.size; ++rank) inputs[rank] = read(call, name, rank);
    if (call.kind == "Reduce" && call.peer != self_.rank) return;
    write(call.to, result_of(call, inputs));
  }

 private:
  static std::string heading(const Call& call) {
    const std::string data = to_string(call.count) + " of type " + to_string(call.type);
    if (call.is_point_to_point()) return "a transfer of " + data;
    return call.kind + " of " + data + ", reducer " + to_string(call.op) + ", root " +
           to_string(call.peer);
  }

  std::string result_of(const Call& call, const std::vector<std::string>& inputs) const {
    if (call.kind == "Broadcast") return inputs[call.peer];
    if (call.kind == "ReduceScatter") {
      return reduce(call, inputs).substr(self_.rank * bytes_of(call), bytes_of(call));
    }
    if (call.kind != "AllGather") return reduce(call, inputs);
    std::string all;
    for (const std::string& input : inputs) all += input;
    return all;
  }

  std::string read(const Call& call, const std::string& name, int rank) const {
    const std::string note = self_.board.await(name + to_string(rank), self_.aborted);
    const size_t gpu = note.find('\n') + 1;
    if (note.substr(0, gpu - 1) != heading(call)) {
      throw Misuse("rank " + to_string(self_.rank) + " is in " + heading(call) + ", but rank " +
                   to_string(rank) + " is in " + note.substr(0, gpu - 1));
    }
    if (rank != self_.rank && std::stoi(note.substr(gpu, 8)) == stream_->gpu) {
      throw Misuse("Duplicate GPU detected");
    }
    return note.substr(note.find('\n', gpu) + 1);
  }

  void write(void* to, const std::string& data) const {
    std::ranges::copy(data, locate(to, data.size()));
  }

  char* locate(const void* address, size_t bytes) const {
    void* found = stream_->locate(stream_, address, bytes);
    if (found == nullptr) throw Misuse("a buffer is not within the memory of the stream's GPU");
    return static_cast<char*>(found);
  }

  Member& self_;
  Stream* stream_;
};

}  // namespace

void perform(Member& member, const std::vector<Call>& calls, Stream* stream) {
  Performance performance(member, stream);
  std::vector<std::string> names(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) names[i] = performance.offer(calls[i]);
  for (size_t i = 0; i < calls.size(); ++i) performance.collect(calls[i], names[i]);
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].kind != "Send") continue;
    member.board.await_removal(names[i] + to_string(member.rank), member.aborted);
  }
}

}  // namespace nccl_double
