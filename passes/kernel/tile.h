// What a schedule is asked to fill: a box of a fusion's result.
#pragma once

#include "passes/fusion/composer.h"
#include "passes/kernel/loops.h"

namespace meshloom {

// Its methods take indices within the box.
struct Tile {
  Composer& fusion;
  Slab out;
  Indices origin;
  Shape shape;

  static Tile whole(Composer& fusion, const tir::Buffer& out) {
    return {fusion, Slab{out}, Indices(out.shape.size()), out.shape};
  }

  Indices place(Indices at) const {
    for (size_t d = 0; d < at.size(); ++d) at[d] = at[d] + origin[d];
    return at;
  }
  tir::Stmt write(const Indices& at, const tir::Expr& value) const {
    return store(out.buffer, out.within(place(at)), value);
  }
};

}  // namespace meshloom
