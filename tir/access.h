// Reads a block's index expressions to find how it may be split, fused and tiled.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tir/kernel.h"

namespace meshloom::tir {

// One way to split a computation over devices. In out[i, j] = sum(k) a[i, k] * b[k, j], each of i,
// j and k is a factor.
struct Factor {
  enum class Kind : uint8_t {
    Parallel,   // the devices are independent
    Reduction,  // each device has a partial result
    Lookup,     // a table read at any index: a device gives the rows it has, and the sum is taken
    Shifted,    // out[i] = x[2 * i + 1]: the elements that change device are exchanged
  };

  Kind kind = Kind::Parallel;
  Reducer reducer = Reducer::Sum;  // Reduction and Lookup
  std::string iter;                // empty for Lookup and in rules written by hand
  SymInt extent;
  Shape must_divide;  // the number of devices has to divide each of these
};

inline constexpr int kNoFactor = -1;  // such a dimension must be whole on every device

struct FactorRule {
  std::vector<Factor> factors;
  std::vector<std::vector<int>> operands;  // the factor of each dimension
  std::vector<std::vector<int>> results;
};

// A dimension of an input belongs to an iterator when every read of it is at exactly that iterator,
// over its whole extent, or slides with it (tir/sliding.h). A kernel that is not a single block has
// no factors.
FactorRule factors_of(const Kernel& kernel);

// The reduction that is the whole of `value`, or null. A narrow float may be accumulated in f32.
const Reduce* as_reduction(const Expr& value);

// The names of the iterators that index `load`, if each dimension of `buffer` is read at a
// different one of `iters`, over all of it.
std::optional<std::set<std::string>> plain_iters(const Load& load, const Buffer& buffer,
                                                 const std::vector<Iter>& iters);

// The load, if `value` only moves an element, perhaps after computing its position. Else null.
const Load* as_move(const Expr& value);

// sum(k...) lhs[...] * rhs[...], where the factors may be cast, every index is an iterator over the
// whole dimension, and the sum may be cast. Iterators of extent 1 are left out.
struct Contraction {
  Load lhs;
  Load rhs;
  DType accumulator;
  std::vector<Iter> batch;     // in both operands and the result
  std::vector<Iter> lhs_free;  // in lhs and the result
  std::vector<Iter> rhs_free;
  std::vector<Iter> summed;  // in both operands

  SymInt flops() const;
};

std::optional<Contraction> as_contraction(const Kernel& kernel);

// out[i] = inside(i) ? value(i) : base[i], where `inside` is a box and only the last arm reads the
// input `base`. Such a block can be computed in place.
struct WindowUpdate {
  int base;                       // which input
  std::vector<Binding> bindings;  // independent of the iterators; the box may use them
  std::vector<SymInt> start;      // the box, which may reach outside the output
  Shape size;
  Expr value;
};

std::optional<WindowUpdate> as_window_update(const Kernel& kernel);

}  // namespace meshloom::tir
