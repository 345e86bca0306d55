// What fusion needs to know about a node, all of it read from the node's block.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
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
    Stream,  // a softmax_dot
  };

  // One place at which the block reads an operand.
  struct Read {
    int operand;
    bool aligned;   // at the index of the element that is being computed
    bool repeated;  // each element is read for many others
    bool divides;   // its indices hold a division, as a reshape's do
    // In how many leading dimensions the index is that of the element. Sizes of 1 do not count.
    size_t rows;
  };

  Kind kind = Kind::Opaque;
  tir::KernelPtr kernel;
  std::vector<Read> reads;
  int cost = 0;     // of one element, without loads and casts; 0 if it only moves data
  double work = 0;  // the cost of all elements and terms, at typical sizes
  int base = -1;

  bool reduces() const { return kind == Kind::Reduction || kind == Kind::Contraction; }
};

// Remembers, since the layers of a model repeat the same ops.
class TraitsTable {
 public:
  explicit TraitsTable(Bindings typical) : typical_(std::move(typical)) {}

  const Bindings& typical() const { return typical_; }
  Traits of(const OpCall& call);

 private:
  struct Entry {
    std::vector<Type> operands;
    std::vector<Type> results;
    Attrs attrs;
    Traits traits;
  };

  Bindings typical_;
  std::map<std::pair<const OpDef*, uint64_t>, std::vector<Entry>> known_;
};

// The positions of the sizes that are not 1, and those sizes.
std::vector<size_t> long_dimensions(const Shape& shape);
Shape without_ones(Shape shape);

}  // namespace meshloom
