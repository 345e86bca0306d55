// Vectors for the CPU, in the extensions that gcc and clang share. Where they give poor code at
// -O1, an instruction is named behind #if. Every helper is also right at a width that the host
// lacks.
#include "codegen/source/helpers.h"
#include "core/format.h"

namespace meshloom::source {
namespace {

constexpr std::string_view kMachine = R"(
#if defined(__AVX512F__) && ML_LANES == 16
#define ML_X86_BITS 512
#elif defined(__AVX2__) && ML_LANES <= 8
#define ML_X86_BITS (32 * ML_LANES)
#else
#define ML_X86_BITS 0
#endif

#if defined(__aarch64__) && ML_LANES == 4
#define ML_NEON 1
#else
#define ML_NEON 0
#endif

// Whether the multiply-add of vectors is sure to round only once.
#define ML_FUSES (ML_HAS_FMA && (ML_X86_BITS || ML_NEON))

#ifdef __has_builtin
#define ML_HAS_BUILTIN(name) __has_builtin(name)
#else
#define ML_HAS_BUILTIN(name) 0
#endif
)";

// Every lane has 32 bits. A pred lane is 0 or -1, that of a narrow integer has its value, and that
// of a narrow float has its bits in the low half.
constexpr std::string_view kTypes = R"(
typedef $LANE v$T __attribute__((vector_size(4 * ML_LANES)));

ML_INLINE v$T ml_splat_v$T($T x) { return (v$T)ML_EACH_LANE($SIGNx); }
)";

constexpr std::string_view kMasks = R"(
ML_INLINE vi32 ml_iota(void) { return (vi32)ML_EACH_LANE(l); }

// The lanes l in which stride * l < limit.
ML_INLINE vpred ml_lanes_below(i32 stride, i64 limit) {
  return stride * ml_iota() < (i32)ml_max_i64(-(1 << 30), ml_min_i64(limit, 1 << 30));
}

// For the mask registers of AVX-512.
#define ML_BITS_OF(mask) __builtin_ia32_cmpd512_mask(mask, (vpred){0}, /* unequal */ 4, 0xffff)

ML_INLINE int ml_any(vpred mask) {
#if ML_X86_BITS == 512
  return ML_BITS_OF(mask) != 0;
#elif ML_X86_BITS == 256
  return __builtin_ia32_movmskps256((vf32)mask) != 0;
#elif defined(__SSE2__) && ML_LANES == 4
  return __builtin_ia32_movmskps((vf32)mask) != 0;
#else
  i32 any = 0;
  for (int l = 0; l < ML_LANES; ++l) any |= mask[l];
  return any != 0;
#endif
}

ML_INLINE vf32 ml_select_vf32(vpred mask, vf32 a, vf32 b) {
#if ML_X86_BITS == 256
  return __builtin_ia32_blendvps256(b, a, (vf32)mask);
#else
  return (vf32)((mask & (vi32)a) | (~mask & (vi32)b));
#endif
}
)";

constexpr std::string_view kSelect = R"(
ML_INLINE v$T ml_select_v$T(vpred mask, v$T a, v$T b) {
  return (v$T)((mask & (vi32)a) | (~mask & (vi32)b));
}
)";

constexpr std::string_view kIntegers = R"(
ML_INLINE v$T ml_add_v$T(v$T a, v$T b) { return (v$T)((vu32)a + (vu32)b); }

ML_INLINE v$T ml_sub_v$T(v$T a, v$T b) { return (v$T)((vu32)a - (vu32)b); }

ML_INLINE v$T ml_mul_v$T(v$T a, v$T b) { return (v$T)((vu32)a * (vu32)b); }

ML_INLINE v$T ml_fma_v$T(v$T a, v$T b, v$T c) { return (v$T)((vu32)a * (vu32)b + (vu32)c); }

ML_INLINE v$T ml_neg_v$T(v$T a) { return (v$T)-(vu32)a; }

ML_INLINE v$T ml_max_v$T(v$T a, v$T b) { return ml_select_v$T(a < b, b, a); }

ML_INLINE v$T ml_min_v$T(v$T a, v$T b) { return ml_select_v$T(a < b, a, b); }

ML_INLINE v$T ml_abs_v$T(v$T a) { return ml_select_v$T(a < 0, ml_neg_v$T(a), a); }

ML_INLINE v$T ml_shift_left_v$T(v$T a, v$T b) {
  return (v$T)((vu32)a << ((vu32)b & 31)) & (v$T)((vu32)b < 32);
}

ML_INLINE v$T ml_popcount_v$T(v$T a) {
  const vu32 twos = (vu32)a - ((vu32)a >> 1 & 0x55555555);
  const vu32 fours = (twos & 0x33333333) + (twos >> 2 & 0x33333333);
  return (v$T)(((fours + (fours >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24);
}

ML_INLINE v$T ml_ramp_v$T(i64 first, i64 stride) {
  return (v$T)((u32)first + (u32)stride * (vu32)ml_iota());
}

ML_INLINE v$T ml_v$T_from_v$OTHER(v$OTHER x) { return (v$T)x; }

ML_INLINE v$T ml_v$T_from_vpred(vpred x) { return (v$T)-x; }

ML_INLINE vf32 ml_vf32_from_v$T(v$T x) { return __builtin_convertvector(x, vf32); }

ML_INLINE v$T ml_v$T_from_vf32(vf32 x) {
  const vpred fits = (x > (f32)($LOW)) & (x < (f32)$HIGH);
  const v$T limit = ((v$T)(x >= (f32)$HIGH) & $HIGH) | ((v$T)(x <= (f32)($LOW)) & $LOW);
  return __builtin_convertvector((vf32)((vi32)x & fits), v$T) | limit;
}

ML_INLINE vbf16 ml_vbf16_from_v$T(v$T x) { return (vbf16)ML_EACH_LANE(ml_bf16_from_f64(x[l])); }
)";

// Narrow integers compute as i32, and wrap on their way back. They lack $SPARE of its bits.
constexpr std::string_view kNarrowIntegers = R"(
ML_INLINE vi32 ml_vi32_from_v$T(v$T x) { return (vi32)x; }

ML_INLINE v$T ml_v$T_from_vi32(vi32 x) {
  return $LOW < 0 ? (v$T)((vu32)x << $SPARE) >> $SPARE : (v$T)x & $HIGH;
}

ML_INLINE v$T ml_v$T_from_vf32(vf32 x) {
  x = ml_quick_max((vf32)((vi32)x & (x == x)), ml_splat_vf32($LOW));
  return (v$T)__builtin_convertvector(ml_quick_min(x, ml_splat_vf32($HIGH)), vi32);
}

ML_INLINE v$T ml_popcount_v$T(v$T a) { return (v$T)ml_popcount_vu32((vu32)a << $SPARE); }
)";

// Without F16C, these follow the scalar conversions.
constexpr std::string_view kHalves = R"(
// On x86, the register that holds the low halves of all lanes, side by side.
typedef short ml_halves __attribute__((vector_size(ML_LANES == 16 ? 32 : 16)));

#if ML_X86_BITS
ML_INLINE ml_halves ml_pack_halves(vu32 x) {
  ml_halves halves;
#if ML_X86_BITS == 512
  __asm__("vpmovdw %1, %0" : "=v"(halves) : "v"(x));
#elif ML_X86_BITS == 256
  const ml_halves high = (ml_halves)__builtin_ia32_vextractf128_ps256((vf32)x, 1);
  __asm__("vpackusdw %2, %x1, %0" : "=x"(halves) : "x"(x), "x"(high));
#else
  __asm__("vpackusdw %1, %1, %0" : "=x"(halves) : "x"(x));
#endif
  return halves;
}
#endif

ML_INLINE vf32 ml_vf32_from_vf16(vf16 x) {
#if ML_X86_BITS == 512 || (ML_X86_BITS && defined(__F16C__))
  vf32 result;
  __asm__("vcvtph2ps %1, %0" : "=v"(result) : "v"(ml_pack_halves(x)));
  return result;
#else
  const vi32 rest = (vi32)x & 0x7fff;
  const vi32 normal = (rest << 13) + (112 << 23) + ((rest >= 0x7c00) & 112 << 23);
  const vf32 subnormal = ml_vf32_from_vi32(rest) * 0x1p-24f;
  const vf32 magnitude = ml_select_vf32(rest < 0x400, subnormal, (vf32)normal);
  return (vf32)((x & 0x8000) << 16 | (vu32)magnitude);
#endif
}

ML_INLINE vf16 ml_vf16_from_vf32(vf32 x) {
#if ML_X86_BITS == 512 || (ML_X86_BITS && defined(__F16C__))
  ml_halves halves;
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(x));
  vf16 result;
  __asm__("vpmovzxwd %1, %0" : "=v"(result) : "v"(halves));
  return result;
#else
  const vf32 a = ml_abs_vf32(x);
  const vi32 normal = ((vi32)a - (112 << 23) + 0xfff + ((vi32)a >> 13 & 1)) >> 13;
  const vi32 finite = ml_select_vi32(a < 0x1p-14f, (vi32)(a + 0.5f) & 0x7ff, normal);
  const vi32 magnitude = ml_select_vi32(a < 0x1p16f, finite, 0x7c00 | ((x != x) & 0x200));
  return ((vu32)x >> 16 & 0x8000) | (vu32)magnitude;
#endif
}
)";

constexpr std::string_view kRightShifts = R"(
ML_INLINE vi32 ml_shift_right_vi32(vi32 a, vi32 b) { return a >> ((b | ((vu32)b >= 32)) & 31); }

ML_INLINE vu32 ml_shift_right_vu32(vu32 a, vu32 b) { return a >> (b & 31) & (vu32)(b < 32); }
)";

constexpr std::string_view kQuickExtremum = R"(
// As on x86, this gives b if either is NaN.
ML_INLINE vf32 ml_quick_$op(vf32 a, vf32 b) {
#if ML_X86_BITS
  vf32 result;
  __asm__("v$opps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
  return result;
#else
  return ml_select_vf32(a $BEATS b, a, b);
#endif
}
)";

constexpr std::string_view kExtrema = R"(
#if ML_X86_BITS == 512
ML_INLINE vf32 ml_nan_or(vf32 a, vf32 b, vf32 otherwise) {
  const u16 unordered = __builtin_ia32_cmpps512_mask(a, b, /* either is NaN */ 3, -1, 4);
  __asm__("vpord %2, %1, %0%{%3%}" : "+v"(otherwise) : "v"(a), "v"(b), "Yk"(unordered));
  return otherwise;
}
#endif

ML_INLINE vf32 ml_max_vf32(vf32 a, vf32 b) {
#if ML_NEON
  __asm__("fmax %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));
  return a;
#elif ML_X86_BITS == 512 && defined(__AVX512DQ__)
  return ml_nan_or(a, b, __builtin_ia32_rangeps512_mask(a, b, /* greater */ 5, a, -1, 4));
#else
  return (vf32)(((vi32)ml_quick_max(a, b) | (a != a)) & ((vi32)a | 0x7fffffff));
#endif
}

ML_INLINE vf32 ml_min_vf32(vf32 a, vf32 b) {
#if ML_NEON
  __asm__("fmin %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));
  return a;
#elif ML_X86_BITS == 512 && defined(__AVX512DQ__)
  return ml_nan_or(a, b, __builtin_ia32_rangeps512_mask(a, b, /* lesser */ 4, a, -1, 4));
#else
  return (vf32)((vi32)ml_quick_min(a, b) | (vi32)ml_quick_min(b, a));
#endif
}
)";

constexpr std::string_view kRounding = R"(
ML_INLINE vf32 ml_$op_vf32(vf32 x) {
#if ML_X86_BITS == 512
  __asm__("vrndscaleps $$X86, %0, %0" : "+v"(x));
#elif ML_X86_BITS
  __asm__("vroundps $$X86, %0, %0" : "+x"(x));
#elif ML_NEON
  __asm__("frint$NEON %0.4s, %0.4s" : "+w"(x));
#else
  x = (vf32)ML_EACH_LANE(ml_$op_f32(x[l]));
#endif
  return x;
}
)";

constexpr std::string_view kFloats = R"(
ML_INLINE vf32 ml_fma_vf32(vf32 a, vf32 b, vf32 c) {
#if ML_HAS_FMA && ML_HAS_BUILTIN(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#elif ML_X86_BITS == 512
  return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4);
#elif ML_X86_BITS == 256 && ML_HAS_FMA
  return __builtin_ia32_vfmaddps256(a, b, c);
#elif ML_X86_BITS == 128 && ML_HAS_FMA
  return __builtin_ia32_vfmaddps(a, b, c);
#elif ML_NEON && defined(__clang__)
  typedef i8 bytes __attribute__((vector_size(16)));
  return (vf32)__builtin_neon_vfmaq_v((bytes)c, (bytes)a, (bytes)b, /* four floats */ 41);
#elif ML_NEON
  return __builtin_aarch64_fmav4sf(a, b, c);
#else
  return a * b + c;
#endif
}

// Each lane of a and b holds two bf16s. The instruction takes subnormal numbers for zero.
ML_INLINE vf32 ml_paired_fma(vf32 a, vf32 b, vf32 c) {
#if ML_X86_BITS == 512 && defined(__AVX512BF16__) && !defined(__clang__)
#if __GNUC__ >= 13
  typedef __bf16 halves __attribute__((vector_size(64)));
#else
  typedef short halves __attribute__((vector_size(64)));
#endif
  return __builtin_ia32_dpbf16ps_v16sf(c, (halves)a, (halves)b);
#elif ML_X86_BITS == 512 && defined(__AVX512BF16__)
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#else
  c = ml_fma_vf32((vf32)((vu32)a & 0xffff0000), (vf32)((vu32)b & 0xffff0000), c);
  return ml_fma_vf32((vf32)((vu32)a << 16), (vf32)((vu32)b << 16), c);
#endif
}

ML_INLINE vf32 ml_sqrt_vf32(vf32 x) {
#if ML_X86_BITS
  __asm__("vsqrtps %0, %0" : "+v"(x));
#elif ML_NEON
  __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));
#else
  x = (vf32)ML_EACH_LANE(ml_sqrt_f32(x[l]));
#endif
  return x;
}

ML_INLINE vf32 ml_rsqrt_vf32(vf32 x) { return 1.0f / ml_sqrt_vf32(x); }

ML_INLINE vf32 ml_abs_vf32(vf32 x) { return (vf32)((vi32)x & 0x7fffffff); }

ML_INLINE vf32 ml_vf32_from_vpred(vpred x) { return (vf32)(x & (vi32)ml_splat_vf32(1)); }

ML_INLINE vf32 ml_vf32_from_vbf16(vbf16 x) { return (vf32)(x << 16); }

ML_INLINE vbf16 ml_vbf16_from_vf32(vf32 x) {
  const vu32 bits = (vu32)x;
  return ml_select_vu32(x != x, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

ML_INLINE vf32 ml_ramp_vf32(i64 first, i64 stride) {
  const i64 last = first + stride * (ML_LANES - 1);
  if (first == (i32)first && last == (i32)last) {
    return ml_vf32_from_vi32(ml_ramp_vi32(first, stride));
  }
  f32 lanes[ML_LANES];
  for (int l = 0; l < ML_LANES; ++l) lanes[l] = (f32)(first + stride * l);
  return ml_load_vf32(lanes);
}
)";

constexpr std::string_view kUnaryByLane = R"(
ML_INLINE v$T ml_$op_v$T(v$T x) {
  for (int l = 0; l < ML_LANES; ++l) x[l] = ml_$op_$T(x[l]);
  return x;
}
)";

constexpr std::string_view kBinaryByLane = R"(
ML_INLINE v$T ml_$op_v$T(v$T a, v$T b) {
  for (int l = 0; l < ML_LANES; ++l) a[l] = ml_$op_$T(a[l], b[l]);
  return a;
}
)";

// ML_EACH_LANE(e) is the initializer of a vector whose lane l is e.
std::string lane_macros(int64_t lanes) {
  std::string items;
  for (int64_t l = 0; l < lanes; ++l) {
    items += fmt::format("{}ML_IN_LANE({}, e),", l % 4 == 0 ? " \\\n  " : " ", l);
  }
  return fmt::format(R"(
#define ML_LANES {}

#define ML_IN_LANE(lane, e) ({{ enum {{ l = lane }}; e; }})

#define ML_EACH_LANE(e) {{{}}}
)",
                     lanes, items);
}

}  // namespace

std::string vector_helpers(int64_t lanes) {
  std::string text = lane_macros(lanes);
  text += kMachine;
  text += for_each("$T $LANE $SIGN",
                   {"f32 f32", "i32 i32", "u32 u32", "i16 i32", "u16 u32", "i8 i32", "u8 u32",
                    "bf16 u32", "f16 u32", "pred i32 -"},
                   kTypes);
  text += kMasks;
  text += for_each("$T", {"i32", "u32", "i16", "u16", "i8", "u8", "bf16", "f16", "pred"}, kSelect);
  text += vector_access();
  text += for_each("$T $OTHER $LOW $HIGH",
                   {"i32 u32 ~0x7fffffff 0x7fffffff", "u32 i32 0 0xffffffff"}, kIntegers);
  text += kRightShifts;
  text += for_each("$op $BEATS", {"max >", "min <"}, kQuickExtremum);
  text += kExtrema;
  text += for_each("$op $X86 $NEON", {"round_even 8 n", "floor 9 m", "ceil 10 p"}, kRounding);
  text += kFloats;
  text += for_each("$T $SPARE $LOW $HIGH",
                   {"i8 24 -0x80 0x7f", "u8 24 0 0xff", "i16 16 -0x8000 0x7fff", "u16 16 0 0xffff"},
                   kNarrowIntegers);
  text += kHalves;
  text += vector_math();
  text += vector_shuffles(lanes);
  text +=
      for_each("$op $T",
               {"lgamma f32", "cbrt f32", "tan f32", "leading_zeros i32", "leading_zeros u32",
                "leading_zeros i16", "leading_zeros u16", "leading_zeros i8", "leading_zeros u8"},
               kUnaryByLane);
  text += for_each("$op $T",
                   {"pow f32", "pow i32", "pow u32", "atan2 f32", "rem f32", "div i32", "rem i32",
                    "div u32", "rem u32"},
                   kBinaryByLane);
  return text;
}

}  // namespace meshloom::source
