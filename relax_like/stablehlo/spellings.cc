#include "relax_like/stablehlo/spellings.h"

#include <algorithm>
#include <random>

#include "core/error.h"

namespace meshloom::stablehlo {
namespace {

constexpr size_t kPoints = 256;

std::optional<int64_t> value_at(const SymInt& size, const Bindings& point) {
  try {
    return size.evaluate(point);
  } catch (const Error&) {
    return std::nullopt;  // it overflows there
  }
}

}  // namespace

SymInt Spellings::first_of(const SymInt& size) {
  // A reading that has learnt something will be thrown away.
  if (size.is_constant() || symbols_.has_learnt()) return size;
  if (const auto found = by_structure_.find(size); found != by_structure_.end()) {
    return found->second;
  }
  if (by_structure_.empty()) choose_points();
  Extents values;
  for (const Bindings& point : points_) values.push_back(value_at(size, point).value_or(-1));
  const SymInt first =
      points_.size() < kPoints ? size : by_values_.emplace(values, size).first->second;
  symbols_.require_equal(size, first);
  return by_structure_[size] = first;
}

// Sizes change their form near the least values of the symbols, and at limits of any magnitude.
// Only one symbol at a time is large, so that products fit.
void Spellings::choose_points() {
  const std::vector<Symbol> symbols = symbols_.symbols();
  std::mt19937_64 random(0);  // NOLINT(cert-msc51-cpp): a text always reads the same
  for (size_t trial = 0; trial < 64 * kPoints && points_.size() < kPoints; ++trial) {
    Bindings point;
    for (size_t i = 0; i < symbols.size(); ++i) {
      const Symbol& symbol = symbols[i];
      const uint64_t bits = random() % (trial % (2 * symbols.size()) == i ? 32 : 8);
      const auto steps = static_cast<int64_t>(random() % (uint64_t{1} << bits));
      const int64_t least = ceildiv(symbol.min, symbol.multiple).constant();
      point[symbol.name] = symbol.multiple * std::min(least + steps, symbol.max / symbol.multiple);
    }
    const auto holds = [&](const Requirement& each) {
      return value_at(each.limit - each.value, point).value_or(-1) >= 0;
    };
    if (std::ranges::all_of(symbols_.requirements(), holds)) points_.push_back(std::move(point));
  }
}

}  // namespace meshloom::stablehlo
