#include "passes/distributed/axes.h"

#include <algorithm>
#include <functional>

namespace meshloom::distributed {

Axes in_pieces(const Axes& axes) {
  Axes pieces;
  for (Axis rest : merged(axes)) {
    for (int64_t prime = 2; rest.size > 1; ++prime) {
      while (rest.size % prime == 0) {
        rest.size /= prime;
        pieces.push_back({rest.name, rest.before, prime, rest.whole_size, rest.stride * rest.size});
        rest.before *= prime;
      }
    }
  }
  return pieces;
}

Sharding in_pieces(Sharding layout) {
  for (Sharding::Dim& dim : layout.dims) dim.axes = in_pieces(dim.axes);
  std::ranges::sort(layout.partial, std::greater(), &Axis::stride);
  layout.partial = in_pieces(layout.partial);
  layout.forbidden = in_pieces(layout.forbidden);
  if (layout.partial.empty()) layout.reducer = Reducer::Sum;
  return layout;
}

Axes merged(const Axes& axes) {
  Axes whole;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (whole.empty() || whole.back().name != axis.name ||
        whole.back().before * whole.back().size != axis.before) {
      whole.push_back(axis);
    } else {
      whole.back().size *= axis.size;
      whole.back().stride = axis.stride;
    }
  }
  return whole;
}

Sharding merged(Sharding layout) {
  for (Sharding::Dim& dim : layout.dims) dim.axes = merged(dim.axes);
  layout.partial = merged(layout.partial);
  layout.forbidden = merged(layout.forbidden);
  return layout;
}

Axes first(const Axes& axes, size_t count) {
  return {axes.begin(), axes.begin() + static_cast<int64_t>(count)};
}

Axes after(const Axes& axes, size_t count) {
  return {axes.begin() + static_cast<int64_t>(count), axes.end()};
}

Axes joined(Axes major, const Axes& minor) {
  major.insert(major.end(), minor.begin(), minor.end());
  return major;
}

size_t common_length(const Axes& a, const Axes& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

bool starts_with(const Axes& axes, const Axes& prefix) {
  return common_length(axes, prefix) == prefix.size();
}

bool contains(const Axes& axes, const Axis& axis) { return std::ranges::count(axes, axis) > 0; }

}  // namespace meshloom::distributed
