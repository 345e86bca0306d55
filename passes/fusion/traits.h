// What fusion needs to know about a node, all of it read from the node's block.
#pragma once

#include <cstdint>
#include <vector>

#include "relax_like/op.h"

namespace meshloom {

struct Traits {
  enum class Kind : uint8_t {
    Opaque,  // no single block over a box of points: it cannot be fused
    Map,
    Reduction,
    Contraction,
    Update,  // changes a window of the operand `base`
  };

  // One place at which the block reads an operand.
  struct Read {
    int operand;
    bool aligned;   // at the index of the element that is being computed
    bool repeated;  // each element is read for many others
    bool divides;   // its indices hold a division, as a reshape's do
  };

  Kind kind = Kind::Opaque;
  tir::KernelPtr kernel;
  std::vector<Read> reads;
  int cost = 0;  // of one element, without loads and casts; 0 if it only moves data
  int base = -1;

  bool reduces() const { return kind == Kind::Reduction || kind == Kind::Contraction; }
};

Traits traits_of(const OpCall& call, const Bindings& typical);

}  // namespace meshloom
