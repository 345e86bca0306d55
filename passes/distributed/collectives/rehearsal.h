// Plays the communication of a per-device function through on all ranks, for any arguments at once.
#pragma once

#include <set>
#include <string>

#include "relax_like/ir.h"

namespace meshloom::distributed {

struct Verdict {
  enum class Kind : uint8_t { Proved, Refuted, Open };

  Kind kind = Kind::Proved;
  Location where;  // unless it is proved
  std::string why;
  // If it is proved: the channels whose sends must not wait for their receives.
  std::set<int64_t> buffered;
};

// `function` has no calls. With `unrolls`, loops are followed trip by trip while their counts are
// known, which decides more programs and takes longer.
Verdict rehearse(const Function& function, int64_t devices, bool unrolls);

}  // namespace meshloom::distributed
