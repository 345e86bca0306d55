// Element types, single elements, and the ways of reducing them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace meshloom {

enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

std::string_view name_of(DType dtype);  // "bool", "i32", "u8", "bf16", ...
std::optional<DType> parse_dtype(std::string_view name);
int byte_width(DType dtype);  // a bool is one byte, 0 or 1
inline int bit_width(DType dtype) { return dtype == DType::Bool ? 1 : 8 * byte_width(dtype); }

inline bool is_float(DType dtype) { return dtype >= DType::F16; }
inline bool is_narrow_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
inline bool is_signed_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
inline bool is_integer(DType dtype) { return dtype >= DType::I8 && dtype <= DType::U64; }

// The integer types of the same number of bytes.
DType signed_of(DType dtype);
DType unsigned_of(DType dtype);

// The type in which sums of `dtype` are formed: f32 for narrow floats.
inline DType accumulator_of(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }

// One element, as the bits that it has in memory, so that NaN payloads and -0 survive.
struct Scalar {
  DType dtype = DType::Bool;
  uint64_t bits = 0;  // zero above the type's width

  // Rounds to nearest even for floats. For integers, truncates and saturates; NaN gives 0.
  static Scalar from_double(DType dtype, double value);
  // Wraps for integers and rounds for floats.
  static Scalar from_int(DType dtype, int64_t value);
  static Scalar from_unsigned(DType dtype, uint64_t value);
  static Scalar load(DType dtype, const void* address);
  static Scalar lowest(DType dtype);   // -inf for floats
  static Scalar highest(DType dtype);  // +inf for floats

  void store(void* address) const;
  double to_double() const;
  int64_t to_int() const;  // of a bool or an integer; sign-extends signed types

  bool operator==(const Scalar&) const = default;
};

// Float maxima and minima propagate NaN and put -0 below +0.
// On bools, Sum and Max are "or", Product and Min "and".
enum class Reducer : uint8_t { Sum, Product, Max, Min };

std::string_view name_of(Reducer reducer);  // "sum", "product", "max", "min"
std::optional<Reducer> parse_reducer(std::string_view name);
Scalar identity_of(Reducer reducer, DType dtype);

}  // namespace meshloom
