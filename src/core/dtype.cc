#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace meshloom {
namespace {

static_assert(std::endian::native == std::endian::little, "Scalar::load reads the low bytes");

constexpr std::array<std::string_view, 13> kDTypeNames = {
    "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"};
constexpr std::array<int, 13> kByteWidths = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
constexpr std::array<std::string_view, 4> kReducerNames = {"sum", "product", "max", "min"};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename Enum, typename Names>
std::optional<Enum> find_name(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

uint64_t mask_of(DType dtype) { return ~uint64_t{0} >> (64 - 8 * byte_width(dtype)); }

// The two 16-bit formats. They are converted from double directly: going through float, as
// Eigen's types do, would round twice.
struct NarrowFormat {
  int fraction_bits;
  int bias;

  explicit NarrowFormat(DType dtype)
      : fraction_bits(dtype == DType::F16 ? 10 : 7), bias(dtype == DType::F16 ? 15 : 127) {}

  uint64_t infinity() const { return static_cast<uint64_t>(2 * bias + 1) << fraction_bits; }

  uint64_t encode(double value) const {
    const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity() | (uint64_t{1} << (fraction_bits - 1));
    if (std::isinf(value)) return sign | infinity();
    if (value == 0) return sign;
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    // The leading bit of `units`, and any carry from rounding, add to the exponent field.
    const auto units = static_cast<uint64_t>(
        std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    const uint64_t field = static_cast<uint64_t>(exponent + bias - 1) << fraction_bits;
    return sign | std::min(field + units, infinity());
  }

  double decode(uint64_t bits) const {
    const uint64_t magnitude = bits & 0x7fff;
    const int exponent = std::max(static_cast<int>(magnitude >> fraction_bits), 1);
    const uint64_t units = magnitude - (static_cast<uint64_t>(exponent - 1) << fraction_bits);
    double value = std::ldexp(static_cast<double>(units), exponent - bias - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? kInfinity : std::nan("");
    return (bits & 0x8000) != 0 ? -value : value;
  }
};

// The integer as a double that rounds to `dtype` as the integer itself does: for a narrower type,
// the bits that a double lacks are gathered into the last one kept.
double to_be_rounded(uint64_t value, DType dtype) {
  constexpr uint64_t kLost = 0x7ff;
  if (dtype == DType::F64 || value >> 53 == 0) return static_cast<double>(value);
  return static_cast<double>((value | ((value & kLost) + kLost)) & ~kLost);
}

DType same_width_from(DType narrowest, DType dtype) {
  const int steps = std::countr_zero(static_cast<unsigned>(byte_width(dtype)));
  return static_cast<DType>(static_cast<int>(narrowest) + steps);
}

}  // namespace

std::string_view name_of(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }
std::optional<DType> parse_dtype(std::string_view name) {
  return find_name<DType>(kDTypeNames, name);
}
int byte_width(DType dtype) { return kByteWidths[static_cast<size_t>(dtype)]; }
DType signed_of(DType dtype) { return same_width_from(DType::I8, dtype); }
DType unsigned_of(DType dtype) { return same_width_from(DType::U8, dtype); }

Scalar Scalar::from_double(DType dtype, double value) {
  if (dtype == DType::F64) return {dtype, std::bit_cast<uint64_t>(value)};
  if (dtype == DType::F32) return {dtype, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (is_narrow_float(dtype)) return {dtype, NarrowFormat(dtype).encode(value)};
  if (dtype == DType::Bool) return {dtype, value != 0 ? 1U : 0U};
  if (std::isnan(value)) return {dtype, 0};
  if (value <= lowest(dtype).to_double()) return lowest(dtype);
  if (value >= highest(dtype).to_double()) return highest(dtype);
  if (dtype == DType::U64) return {dtype, static_cast<uint64_t>(value)};
  return from_int(dtype, static_cast<int64_t>(value));
}

Scalar Scalar::from_int(DType dtype, int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  if (is_float(dtype) && value < 0) return from_double(dtype, -to_be_rounded(-bits, dtype));
  return from_unsigned(dtype, bits);
}

Scalar Scalar::from_unsigned(DType dtype, uint64_t value) {
  if (is_float(dtype)) return from_double(dtype, to_be_rounded(value, dtype));
  if (dtype == DType::Bool) return {dtype, value != 0 ? 1U : 0U};
  return {dtype, value & mask_of(dtype)};
}

Scalar Scalar::load(DType dtype, const void* address) {
  Scalar scalar{dtype, 0};
  std::memcpy(&scalar.bits, address, byte_width(dtype));
  return scalar;
}

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return from_double(dtype, -kInfinity);
  return {dtype, is_signed_integer(dtype) ? mask_of(dtype) / 2 + 1 : 0};
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return from_double(dtype, kInfinity);
  if (dtype == DType::Bool) return {dtype, 1};
  return {dtype, is_signed_integer(dtype) ? mask_of(dtype) / 2 : mask_of(dtype)};
}

void Scalar::store(void* address) const { std::memcpy(address, &bits, byte_width(dtype)); }

double Scalar::to_double() const {
  if (dtype == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::F64) return std::bit_cast<double>(bits);
  if (is_narrow_float(dtype)) return NarrowFormat(dtype).decode(bits);
  return is_signed_integer(dtype) ? static_cast<double>(to_int()) : static_cast<double>(bits);
}

int64_t Scalar::to_int() const {
  const int unused = is_signed_integer(dtype) ? 64 - 8 * byte_width(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

std::string_view name_of(Reducer reducer) { return kReducerNames[static_cast<size_t>(reducer)]; }
std::optional<Reducer> parse_reducer(std::string_view name) {
  return find_name<Reducer>(kReducerNames, name);
}

Scalar identity_of(Reducer reducer, DType dtype) {
  if (reducer == Reducer::Max) return Scalar::lowest(dtype);
  if (reducer == Reducer::Min) return Scalar::highest(dtype);
  return Scalar::from_int(dtype, reducer == Reducer::Product ? 1 : 0);
}

}  // namespace meshloom
