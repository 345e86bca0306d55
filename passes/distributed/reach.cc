#include "passes/distributed/reach.h"

#include <algorithm>

#include "passes/distributed/axes.h"

namespace meshloom::distributed {
namespace {

Reach reach_of(const tir::Kernel& kernel, const Split& split, size_t operand, int64_t dim) {
  const tir::Buffer& input = kernel.inputs[operand];
  const tir::Sliding sliding = tir::Sliding::of(kernel, input, dim).value();
  const int f = split.rule->operands[operand][dim];
  const int64_t extent = split.rule->factors[f].extent.constant();
  const int64_t chunk = split.chunk(f).constant();
  Reach reach{
      operand,        dim, merged(split.axes[f]), input.shape[dim].constant(), sliding.step(),
      sliding.phase()};
  for (int64_t device = 0; device < size_of(reach.axes); ++device) {
    const int64_t first = device * chunk;
    const tir::Range formed = sliding.formed({first, first + chunk});
    const int64_t start = reach.starts.emplace_back(reach.positions_before(formed.begin));
    reach.width = std::max(reach.width, reach.positions_before(formed.end) - start);
    const tir::Range read =
        first < extent ? sliding.read({first, std::min(first + chunk, extent)}) : tir::Range();
    reach.needed.push_back({reach.positions_before(read.begin), reach.positions_before(read.end)});
  }
  return reach;
}

}  // namespace

int64_t Reach::positions_before(int64_t element) const {
  return ceildiv(element - phase, step).constant();
}

SymInt Reach::position_of(const SymInt& element) const {
  return floordiv(element - phase, step) - entry_of(starts, axes);
}

std::vector<Reach> reaches_of(const tir::Kernel& kernel, const Split& split) {
  std::vector<Reach> reaches;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    const std::vector<int>& dims = split.rule->operands[i];
    for (int64_t d = 0; d < std::ssize(dims); ++d) {
      if (dims[d] == tir::kNoFactor || split.axes[dims[d]].empty() ||
          split.rule->factors[dims[d]].kind != tir::Factor::Kind::Shifted) {
        continue;
      }
      reaches.insert(std::ranges::upper_bound(reaches, d, {}, &Reach::dim),
                     reach_of(kernel, split, i, d));
    }
  }
  return reaches;
}

SymInt entry_of(const Extents& table, const Axes& axes) {
  const int64_t slope = table[1] - table[0];
  const auto bends = [&](int64_t a, int64_t b) { return b - a != slope; };
  const bool is_line = std::ranges::adjacent_find(table, bends) == table.end();
  return is_line ? table[0] + slope * coordinate_of(axes) : pick(coordinate_of(axes), table);
}

}  // namespace meshloom::distributed
