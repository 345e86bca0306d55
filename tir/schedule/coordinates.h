// Where in its block an iteration of a nest's loops lies.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tir/schedule/nest.h"

namespace meshloom::tir {

class Coordinates {
 public:
  // For the box of `sizes` elements from `start`, which may reach outside the block.
  Coordinates(const Nest& nest, const Shape& start, const Shape& sizes);

  const SymInt& extent_of(const Loop& loop) const { return extents_.at(loop.name); }
  // What must not be negative for the body of `loop` to run. None of it uses a loop further in.
  const Shape& margins_of(const Loop& loop) const { return margins_.at(loop.name); }
  // The element that is computed, counted from `start`.
  const Shape& element() const { return element_; }
  // `expr` with the loops in place of the block's iterators.
  Expr place(const Expr& expr) const { return substitute(expr, position_); }

 private:
  void require(const Nest& nest, bool reduces, const SymInt& margin);

  std::map<std::string, SymInt> extents_;
  std::map<std::string, SymInt> position_;
  std::map<std::string, Shape> margins_;
  Shape element_;
};

}  // namespace meshloom::tir
