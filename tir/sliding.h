// Finds which elements a block reads where an index follows one of its iterators, as in
//
//   out[i, k] = 0 <= 2 * i + k - 1 ? x[2 * i + k - 1] : fill[]
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tir/kernel.h"

namespace meshloom::tir {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// All reads of one dimension of an input. Their indices rise or fall together with one iterator,
// and are monotone in any other that they use. If the dimension or that iterator has a
// symbolic size, they rise at one constant slope, and the two sizes must keep pace.
class Sliding {
 public:
  // `kernel` is one block.
  static std::optional<Sliding> of(const Kernel& kernel, const Buffer& input, size_t dim);

  const std::string& iter() const { return iter_; }
  // Each index is the phase plus a multiple of the step.
  int64_t step() const;
  int64_t phase() const;

  // The indices that are formed while the iterator is in `own`, which is not empty.
  Range formed(Range own) const { return hull(own, false); }
  // The same, without an index at either end whose guards never hold.
  Range read(Range own) const { return hull(own, true); }

  // With a symbolic size: the slope, and bounds on slope * the iterator's extent - the size.
  struct Pace {
    int64_t slope;
    Range excess;
  };
  const std::optional<Pace>& pace() const { return pace_; }

 private:
  struct Mover {
    std::string name;
    SymInt extent;
    int direction;  // 1 if the index rises with it, or else -1
  };
  struct Read {
    SymInt index;
    std::vector<Mover> movers;  // the one that it follows comes first
    std::vector<Less> guards;   // those that use only the movers
  };
  class Finder;
  class Corner;

  Range hull(Range own, bool guarded) const;
  std::optional<Pace> pace_with(const SymInt& size) const;

  std::string iter_;
  std::optional<Pace> pace_;
  std::vector<Read> reads_;
};

}  // namespace meshloom::tir
