#include "relax_like/ops/formulas/random_bits.h"

#include <algorithm>
#include <array>

#include "relax_like/ops/compose.h"

namespace meshloom::formulas {
namespace {

using Words = std::vector<Formula>;  // of 32 bits, least significant first

Words words_of(Formula x) { return {x.as(DType::U32), (x >> 32).as(DType::U32)}; }
Formula joined(Formula low, Formula high) { return low.as(DType::U64) | high.as(DType::U64) << 32; }

Words threefry(Words x, const Words& key) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::array keys = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  x = {x[0] + keys[0], x[1] + keys[1]};
  for (int round = 1; round <= 20; ++round) {
    const int rotation = kRotations[(round - 1) % 8];
    x[0] = x[0] + x[1];
    x[1] = (x[1] << rotation | x[1] >> (32 - rotation)) ^ x[0];
    if (round % 4 != 0) continue;
    const int n = round / 4;
    x = {x[0] + keys[n % 3], x[1] + (keys[(n + 1) % 3] + n)};
  }
  return x;
}

Words philox(Words x, Words key) {
  for (int round = 0; round < 10; ++round) {
    const Words a = words_of(x[0].as(DType::U64) * 0xD2511F53);
    const Words b = words_of(x[2].as(DType::U64) * 0xCD9E8D57);
    x = {b[1] ^ x[1] ^ key[0], b[0], a[1] ^ x[3] ^ key[1], a[0]};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return x;
}

Formula reshaped(Formula x, const Shape& shape) {
  return {x.builder, x.builder->reshape(x.value, shape)};
}

Formula window(Formula x, const Shape& start, const Shape& shape) {
  return x.op("slice", {{"start", start}, {"shape", shape}});
}

// Parts of one shape, along a new dimension `dim`.
Formula stacked(const std::vector<Formula>& parts, int64_t dim) {
  Builder& builder = *parts[0].builder;
  Shape shape = parts[0].type().shape;
  shape.insert(shape.begin() + dim, 1);
  std::vector<Value> values;
  values.reserve(parts.size());
  for (const Formula& part : parts) values.push_back(reshaped(part, shape).value);
  return {&builder, builder.op("concatenate", values, {{"dim", SymInt(dim)}})};
}

// Takes from each of the parts in turn along `dim`, until `shape` is full.
Formula interleaved(const std::vector<Formula>& parts, int64_t dim, const Shape& shape) {
  Shape whole = parts[0].type().shape;
  whole[dim] = whole[dim] * std::ssize(parts);
  return window(reshaped(stacked(parts, dim + 1), whole), Shape(shape.size(), 0), shape);
}

std::vector<Formula> elements_of(Formula state, int64_t longest) {
  const Type type = state.type();
  const bool fits = type.rank() == 1 && (type.shape[0] == 2 || type.shape[0] == longest);
  if (type.dtype != DType::U64 || !fits) {
    fail("expected a state of u64[2]{}, got {}", longest == 2 ? "" : " or u64[3]", type);
  }
  std::vector<Formula> elements;
  for (int64_t i = 0; i < type.shape[0].constant(); ++i) {
    elements.push_back(reshaped(window(state, {i}, {1}), {}));
  }
  return elements;
}

// Threefry makes two words at once. They lie side by side along the first even dimension, or else
// along the longest.
int64_t paired_dimension(const Shape& shape) {
  if (!std::ranges::all_of(shape, &SymInt::is_constant)) {
    fail("THREE_FRY with the symbolic shape [{}] is not supported", join(shape));
  }
  const Extents sizes = evaluate(shape, {});
  const auto even = std::ranges::find_if(sizes, [](int64_t size) { return size % 2 == 0; });
  return (even != sizes.end() ? even : std::ranges::max_element(sizes)) - sizes.begin();
}

}  // namespace

RandomBits threefry_bits(Formula state, DType dtype, const Shape& shape) {
  const std::vector<Formula> parts = elements_of(state, 2);
  const Shape whole = shape.empty() ? Shape{1} : shape;
  const int64_t dim = paired_dimension(whole);
  Shape blocks = whole;
  if (dtype != DType::U64) blocks[dim] = ceildiv(blocks[dim], 2);
  const SymInt count = product(blocks);

  const Formula counters =
      reshaped(iota(*state.builder, DType::U64, {count}, 0), blocks) + parts[1];
  const Words words = threefry(words_of(counters), words_of(parts[0]));
  const Formula bits =
      dtype == DType::U64 ? joined(words[0], words[1]) : interleaved(words, dim, whole).as(dtype);
  return {stacked({parts[0], parts[1] + state.with_bits(count.constant())}, 0),
          reshaped(bits, shape)};
}

RandomBits philox_bits(Formula state, DType dtype, const Shape& shape) {
  std::vector<Formula> parts = elements_of(state, 3);
  const SymInt size = product(shape);
  const SymInt count = ceildiv(size, dtype == DType::U64 ? 2 : 4);
  // In a short state, the key is the upper half of the counter too.
  const auto advanced = [low = parts[1], high = parts[parts.size() == 3 ? 2 : 0]](Formula steps) {
    const Formula sum = low + steps;
    return std::array{sum, high + (sum < low).as(DType::U64)};
  };

  const auto [low, high] = advanced(iota(*state.builder, DType::U64, {count}, 0));
  Words counters = words_of(low);
  std::ranges::copy(words_of(high), std::back_inserter(counters));
  Words words = philox(counters, words_of(parts[0]));
  if (dtype == DType::U64) words = {joined(words[0], words[1]), joined(words[2], words[3])};

  const std::array next = advanced({state.builder, size_as(*state.builder, DType::U64, count)});
  std::copy_n(next.begin(), parts.size() - 1, parts.begin() + 1);
  return {stacked(parts, 0), reshaped(interleaved(words, 0, {size}).as(dtype), shape)};
}

}  // namespace meshloom::formulas
