#include "runtime/reduce.h"

#include <array>
#include <bit>
#include <cmath>
#include <type_traits>

namespace meshloom::runtime {
namespace {

// An element type says how its values are stored, and in what type they are combined.
template <typename T>
struct Plain {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

// Drops the low `dropped` bits, rounding to nearest even.
uint32_t round_off(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

struct BFloat16 {
  using Stored = uint16_t;
  static float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  // A NaN that came from bf16 values has no low bits, so rounding leaves it a NaN.
  static uint16_t narrow(float value) { return round_off(bits_of(value), 16); }
};

struct Float16 {
  using Stored = uint16_t;
  static constexpr uint32_t kInfinity = 0x7c00;
  static constexpr uint32_t kRebias = uint32_t{127 - 15} << 23;

  static float widen(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fffU;
    const float value = magnitude >= kInfinity ? std::bit_cast<float>(magnitude << 13 | 0x7f800000)
                        : magnitude >= 0x400   ? std::bit_cast<float>((magnitude << 13) + kRebias)
                                               : static_cast<float>(magnitude) * 0x1p-24F;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  static uint16_t narrow(float value) {
    const uint32_t sign = bits_of(value) >> 16 & 0x8000;
    const float magnitude = std::abs(value);
    if (std::isnan(value)) return sign | kInfinity | 0x200;
    if (magnitude >= 0x1p16F) return sign | kInfinity;
    // Next to 0.5, floats are as far apart as subnormal halves, so the addition rounds.
    if (magnitude < 0x1p-14F) return sign | (bits_of(magnitude + 0.5F) - bits_of(0.5F));
    return sign | round_off(bits_of(magnitude) - kRebias, 13);
  }
};

template <Reducer kReducer, typename T>
T combine(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (kReducer == Reducer::Sum) return a + b;
    if (kReducer == Reducer::Product) return a * b;
    // Comparing signs orders the zeros: +0 is the greater.
    const bool above = (a > b) | (std::copysign(T{1}, a) > std::copysign(T{1}, b));
    const T chosen = above == (kReducer == Reducer::Max) ? a : b;
    return std::isunordered(a, b) ? T{NAN} : chosen;
  } else {
    using Wrapping = std::make_unsigned_t<decltype(a + b)>;
    if (kReducer == Reducer::Sum) return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
    if (kReducer == Reducer::Product) return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
    return (kReducer == Reducer::Max ? a > b : a < b) ? a : b;
  }
}

struct Operands {
  std::span<const std::byte* const> inputs;
  int64_t start;
  int64_t count;
  std::byte* out;
};

// The constant length and the local accumulators are what lets the compiler vectorise at -O2.
template <typename Element, Reducer kReducer, int kLength>
void reduce_block(const Operands& operands, int64_t at) {
  using Stored = typename Element::Stored;
  const auto input = [&](size_t k) {
    return reinterpret_cast<const Stored*>(operands.inputs[k]) + operands.start + at;
  };
  std::array<decltype(Element::widen({})), kLength> totals;
  const Stored* first = input(0);
#pragma GCC unroll 8
  for (int i = 0; i < kLength; ++i) totals[i] = Element::widen(first[i]);
  for (size_t k = 1; k < operands.inputs.size(); ++k) {
    const Stored* next = input(k);
#pragma GCC unroll 8
    for (int i = 0; i < kLength; ++i) {
      totals[i] = combine<kReducer>(totals[i], Element::widen(next[i]));
    }
  }
  Stored* out = reinterpret_cast<Stored*>(operands.out) + at;
#pragma GCC unroll 8
  for (int i = 0; i < kLength; ++i) out[i] = Element::narrow(totals[i]);
}

template <typename Element, Reducer kReducer>
void reduce_all(const Operands& operands) {
  constexpr int kBlock = 32;
  int64_t at = 0;
  for (; at + kBlock <= operands.count; at += kBlock) {
    reduce_block<Element, kReducer, kBlock>(operands, at);
  }
  for (; at < operands.count; ++at) reduce_block<Element, kReducer, 1>(operands, at);
}

template <typename Element>
void reduce_as(Reducer reducer, const Operands& operands) {
  switch (reducer) {
    case Reducer::Sum: return reduce_all<Element, Reducer::Sum>(operands);
    case Reducer::Product: return reduce_all<Element, Reducer::Product>(operands);
    case Reducer::Max: return reduce_all<Element, Reducer::Max>(operands);
    case Reducer::Min: return reduce_all<Element, Reducer::Min>(operands);
  }
}

}  // namespace

void reduce(DType dtype, Reducer reducer, std::span<const std::byte* const> inputs, int64_t start,
            int64_t count, std::byte* out) {
  const Operands operands{inputs, start, count, out};
  switch (dtype) {
    case DType::Bool:
      return reduce_as<Plain<uint8_t>>(reducer == Reducer::Sum ? Reducer::Max : reducer, operands);
    case DType::I8: return reduce_as<Plain<int8_t>>(reducer, operands);
    case DType::I16: return reduce_as<Plain<int16_t>>(reducer, operands);
    case DType::I32: return reduce_as<Plain<int32_t>>(reducer, operands);
    case DType::I64: return reduce_as<Plain<int64_t>>(reducer, operands);
    case DType::U8: return reduce_as<Plain<uint8_t>>(reducer, operands);
    case DType::U16: return reduce_as<Plain<uint16_t>>(reducer, operands);
    case DType::U32: return reduce_as<Plain<uint32_t>>(reducer, operands);
    case DType::U64: return reduce_as<Plain<uint64_t>>(reducer, operands);
    case DType::F16: return reduce_as<Float16>(reducer, operands);
    case DType::BF16: return reduce_as<BFloat16>(reducer, operands);
    case DType::F32: return reduce_as<Plain<float>>(reducer, operands);
    case DType::F64: return reduce_as<Plain<double>>(reducer, operands);
  }
}

}  // namespace meshloom::runtime
