#include "passes/distributed/reach.h"

#include <algorithm>

#include "passes/distributed/axes.h"

namespace meshloom::distributed {
namespace {

void find_runs(Reach& reach, const tir::Sliding& sliding, int64_t extent) {
  const int64_t chunk = ceildiv(extent, size_of(reach.axes)).constant();
  reach.step = sliding.step();
  reach.phase = sliding.phase();
  for (int64_t device = 0; device < size_of(reach.axes); ++device) {
    const int64_t first = device * chunk;
    const tir::Range formed = sliding.formed({first, first + chunk});
    const int64_t start = reach.starts.emplace_back(reach.positions_before(formed.begin));
    reach.width = max(reach.width, reach.positions_before(formed.end) - start);
    const tir::Range read =
        first < extent ? sliding.read({first, std::min(first + chunk, extent)}) : tir::Range();
    reach.needed.push_back({reach.positions_before(read.begin), reach.positions_before(read.end)});
  }
}

// What a device reads drifts away from its shard, by slope * the result's chunk - the operand's for
// each device before it. Rounding the chunks up keeps that between `least` and `most`.
void find_halos(Reach& reach, const tir::Sliding& sliding) {
  const auto [slope, excess] = sliding.pace().value();
  const int64_t devices = size_of(reach.axes);
  const int64_t least = floordiv(excess.begin, devices).constant();
  const int64_t most = floordiv(excess.end - 1 + slope * (devices - 1), devices).constant();
  const tir::Range first = sliding.formed({0, 1});
  const int64_t before =
      std::max<int64_t>(-first.begin - std::min<int64_t>(least, 0) * (devices - 1), 0);
  const int64_t after = std::max<int64_t>(first.end - slope + std::max(most, most * devices), 0);
  reach.halos = {before, after};
  reach.width = before + ceildiv(reach.size, devices) + after;
}

}  // namespace

int64_t Reach::positions_before(int64_t element) const {
  return ceildiv(element - phase, step).constant();
}

SymInt Reach::position_of(const SymInt& element) const {
  if (halos) return element - coordinate_of(axes) * ceildiv(size, size_of(axes)) + (*halos)[0];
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
      const std::optional<tir::Sliding> sliding = tir::Sliding::of(kernel, kernel.inputs[i], d);
      if (!sliding) continue;  // the operand is never read
      Reach reach{i, d, merged(split.axes[dims[d]]), kernel.inputs[i].shape[d]};
      if (sliding->pace()) {
        find_halos(reach, *sliding);
      } else {
        find_runs(reach, *sliding, split.rule->factors[dims[d]].extent.constant());
      }
      reaches.insert(std::ranges::upper_bound(reaches, d, {}, &Reach::dim), std::move(reach));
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
