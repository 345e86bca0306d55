// A rank's part in a collective of per-device code, and whether two parts fit together.
#pragma once

#include <map>
#include <string>

#include "relax_like/op.h"
#include "runtime/comm/seating.h"

namespace meshloom::distributed {

struct Part {
  const Node* node;
  const runtime::Collective* collective;
  const runtime::Seat* seat;
  int64_t rank;

  const Extents& team() const { return *seat->team; }
  bool is_send() const { return collective->kind == runtime::Collective::Kind::Send; }
  bool is_receive() const { return collective->kind == runtime::Collective::Kind::Receive; }

  // Whether `other`, the part of a member of the team, is where this one waits for that member.
  bool meets(const Part& other) const;
  // Whether two parts that meet ask for the same, apart from the number of elements.
  bool agrees_with(const Part& other) const;

  std::string str() const;  // "all_reduce (sum) of 4 x f32 among ranks [0, 1] at model.loom:3:7"
};

class Parts {
 public:
  explicit Parts(int64_t devices) : devices_(devices) {}

  // Its seat has no team if the rank has nothing to do. It lasts as long as this object.
  Part of(const Function& function, const Node& node, int64_t rank);

 private:
  int64_t devices_;
  std::map<const Node*, std::pair<runtime::Collective, runtime::Seating>> seated_;
};

}  // namespace meshloom::distributed
