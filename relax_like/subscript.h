// Indexing as in NumPy, `x[0, 1:, None, ids]`, written with slice, take and reshape.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/facts.h"
#include "relax_like/builder.h"

namespace meshloom {

struct Range {
  std::optional<SymInt> start;
  std::optional<SymInt> stop;
  int64_t step = 1;
};
struct Positions {
  Value indices;
};
struct NewDimension {};
struct Ellipsis {};

using Subscript = std::variant<SymInt, Range, Positions, NewDimension, Ellipsis>;

// A position counts from the end if `facts` prove it negative. A range is clamped to a constant
// size; where symbols take part it must fit, which each call checks.
Value subscript(Builder& builder, Value value, std::vector<Subscript> subscripts,
                const Facts& facts);

}  // namespace meshloom
