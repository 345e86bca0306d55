// Where the interpreter's devices meet. Each comes to a collective at its own time, and perhaps at
// a place of its own in the program.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "relax_like/op.h"
#include "runtime/collective.h"

namespace meshloom {

class Meetings {
 public:
  explicit Meetings(int64_t devices) : visits_(devices) {}

  int64_t devices() const { return std::ssize(visits_); }

  // A device arrives, and then asks for its results until it gets them. Both throw an Error if it
  // meets a device that expects something else.
  void arrive(int64_t rank, const OpCall& call, const std::vector<Tensor>& operands,
              const Bindings& symbols, const Location& where);
  std::optional<std::vector<Tensor>> leave(int64_t rank);

  // Says why `rank` waits, once none of the devices `present` can go on.
  [[noreturn]] void fail_waiting(int64_t rank, const Extents& present) const;
  void check_all_received() const;

 private:
  struct Visit {
    runtime::Collective collective;  // with only the group or the pairs that bear on this device
    Location where;
    Extents members;  // the devices that must come; for a receive, the source
    int64_t cut = 0;
    int64_t joined = 0;
    Tensor given;  // for a receive, of the type that it expects
    std::optional<Tensor> result;
    bool is_over = false;

    bool matches(const Visit& other) const;
    std::string str() const;
  };

  bool waits_among(int64_t rank, const Extents& members) const;
  void hold(const Extents& members);
  void receive(int64_t rank);

  std::vector<std::optional<Visit>> visits_;  // by rank
  // The sends, by source, target and channel.
  std::map<std::tuple<int64_t, int64_t, int64_t>, std::deque<Visit>> queues_;
};

}  // namespace meshloom
