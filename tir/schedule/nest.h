// A block with the loops that a schedule has given it so far.
//
// A nest records how its loops came from the block's iterators, and no extents: those follow from
// where the nest is placed, which a later step may change.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tir/kernel.h"
#include "tir/traverse.h"

namespace meshloom::tir {

// From major to minor.
inline constexpr std::array<std::string_view, 6> kGpuAxes = {
    "blockIdx.z", "blockIdx.y", "blockIdx.x", "threadIdx.z", "threadIdx.y", "threadIdx.x"};

struct Loop {
  std::string name;
  bool reduces = false;
  LoopKind kind = LoopKind::Serial;
  std::string_view gpu_axis;  // one of kGpuAxes, if the kind is Threads

  bool is_spread() const { return kind == LoopKind::Parallel || kind == LoopKind::Threads; }
  bool operator==(const Loop&) const = default;
};

// whole == outer * (the extent of inner) + inner. A split has a factor, and a fusion has none.
struct Relation {
  std::string whole;
  std::string outer;
  std::string inner;
  bool reduces = false;
  std::optional<int64_t> factor;
};

// buffer[axes] = { let total = reduction; value }
struct Nest {
  Buffer buffer;
  std::vector<Iter> axes;
  Expr value;
  std::optional<Reduce> reduction;  // the one that has loops
  std::string total;
  std::vector<Relation> relations;
  std::vector<Loop> loops;  // outermost first
  std::string host;         // the loop in which it is computed; empty for the top of the kernel

  // `value` with the reduction in its place.
  Expr whole_value() const;
  // `value` with `replacement` for the total.
  Expr value_given(const Expr& replacement) const;
  // The loops before any step: one for each axis, then for each iterator of the reduction.
  std::vector<Loop> plain_loops() const;
  // The extent of every loop that is or was, when the axes run over `sizes`.
  std::map<std::string, SymInt> extents(const Shape& sizes) const;

  // Gives loops to the first reduction in `value` that is always evaluated and has a fixed range,
  // unless the nest has one.
  void expose_reduction(NameSupply& names);
};

// A nest with plain loops, in which every name is from `names`.
Nest make_nest(const Buffer& buffer, const Block& block, NameSupply& names);

int64_t count_loads(const Expr& expr, const std::string& buffer);

}  // namespace meshloom::tir
