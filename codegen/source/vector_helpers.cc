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

#ifdef __has_builtin
#define ML_HAS_BUILTIN(name) __has_builtin(name)
#else
#define ML_HAS_BUILTIN(name) 0
#endif
)";

// Every lane has 32 bits. A pred lane is 0 or -1, and a bf16 lane has its bits in the low half.
constexpr std::string_view kTypes = R"(
typedef $LANE v$T __attribute__((vector_size(4 * ML_LANES)));

typedef $T ml_stored_$T __attribute__((vector_size(sizeof($T) * ML_LANES), aligned(1), may_alias));

ML_INLINE v$T ml_splat_v$T($T x) { return (v$T)ML_EACH_LANE($SIGNx); }

ML_INLINE v$T ml_gather_v$T(const $T* p, i64 stride) {
  return (v$T)ML_EACH_LANE($SIGNp[l * stride]);
}
)";

constexpr std::string_view kMasks = R"(
ML_INLINE vi32 ml_iota(void) { return (vi32)ML_EACH_LANE(l); }

// The lanes l in which stride * l < limit.
ML_INLINE vpred ml_lanes_below(i32 stride, i64 limit) {
  return stride * ml_iota() < (i32)ml_max_i64(-(1 << 30), ml_min_i64(limit, 1 << 30));
}

ML_INLINE int ml_any(vpred mask) {
#if ML_X86_BITS == 512
  return __builtin_ia32_cmpd512_mask(mask, (vpred){0}, /* unequal */ 4, 0xffff) != 0;
#elif ML_X86_BITS == 256
  return __builtin_ia32_movmskps256((vf32)mask) != 0;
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
ML_INLINE v$T ml_select_v$T(vpred mask, v$T a, v$T b) { return ((v$T)mask & a) | (~(v$T)mask & b); }
)";

constexpr std::string_view kWholeAccess = R"(
ML_INLINE v$T ml_load_v$T(const $T* p) { return *(const ml_stored_$T*)p; }

ML_INLINE void ml_store_v$T($T* p, v$T x) { *(ml_stored_$T*)p = x; }
)";

constexpr std::string_view kNarrowAccess = R"(
ML_INLINE vpred ml_load_vpred(const pred* p) {
  return -__builtin_convertvector(*(const ml_stored_pred*)p, vpred);
}

ML_INLINE void ml_store_vpred(pred* p, vpred x) {
  *(ml_stored_pred*)p = __builtin_convertvector(-x, ml_stored_pred);
}

ML_INLINE vbf16 ml_load_vbf16(const bf16* p) {
#if ML_X86_BITS == 256 && !defined(__clang__)
  typedef short shorts __attribute__((vector_size(16)));
  return (vbf16)__builtin_ia32_pmovzxwd256((shorts)*(const ml_stored_bf16*)p);
#else
  return __builtin_convertvector(*(const ml_stored_bf16*)p, vbf16);
#endif
}

ML_INLINE void ml_store_vbf16(bf16* p, vbf16 x) {
  *(ml_stored_bf16*)p = __builtin_convertvector(x, ml_stored_bf16);
}
)";

// These touch the first n elements alone. $WORDS tells whether masked instructions fit the type.
constexpr std::string_view kPartialAccess = R"(
ML_INLINE v$T ml_load_first_v$T(const $T* p, i64 n) {
#if $WORDS && ML_X86_BITS == 512
  return (v$T)__builtin_ia32_loadups512_mask((const f32*)p, (vf32){0}, (1 << n) - 1);
#elif $WORDS && ML_X86_BITS == 256
  return (v$T)__builtin_ia32_maskloadps256((const vf32*)p, ml_iota() < (i32)n);
#else
  if (n == ML_LANES) return ml_load_v$T(p);
  $T lanes[ML_LANES] = {0};
  for (i64 l = 0; l < n; ++l) lanes[l] = p[l];
  return ml_load_v$T(lanes);
#endif
}

ML_INLINE void ml_store_first_v$T($T* p, v$T x, i64 n) {
  // Some processors take many cycles over a masked store.
  if (n == ML_LANES) {
    ml_store_v$T(p, x);
    return;
  }
#if $WORDS && ML_X86_BITS == 512
  __builtin_ia32_storeups512_mask((f32*)p, (vf32)x, (1 << n) - 1);
#elif $WORDS && ML_X86_BITS == 256
  __builtin_ia32_maskstoreps256((vf32*)p, ml_iota() < (i32)n, (vf32)x);
#else
  $T lanes[ML_LANES];
  ml_store_v$T(lanes, x);
  for (i64 l = 0; l < n; ++l) p[l] = lanes[l];
#endif
}
)";

// These read only the lanes of the mask.
constexpr std::string_view kMaskedAccess = R"(
ML_INLINE v$T ml_gather_where_v$T(const $T* p, i64 stride, vpred mask) {
  if (!ml_any(~mask)) return ml_gather_v$T(p, stride);
  v$T x = {0};
  for (int l = 0; l < ML_LANES; ++l) {
    if (mask[l]) x = ml_select_v$T(ml_iota() == l, ml_splat_v$T(p[l * stride]), x);
  }
  return x;
}

ML_INLINE v$T ml_load_where_v$T(const $T* p, vpred mask) {
#if $WORDS && ML_X86_BITS == 512
  const u16 bits = __builtin_ia32_cmpd512_mask(mask, (vpred){0}, /* unequal */ 4, 0xffff);
  return (v$T)__builtin_ia32_loadups512_mask((const f32*)p, (vf32){0}, bits);
#elif $WORDS && ML_X86_BITS == 256
  return (v$T)__builtin_ia32_maskloadps256((const vf32*)p, mask);
#else
  return ml_any(~mask) ? ml_gather_where_v$T(p, 1, mask) : ml_load_v$T(p);
#endif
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
ML_INLINE vf32 ml_max_vf32(vf32 a, vf32 b) {
#if ML_NEON
  __asm__("fmax %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));
  return a;
#else
  return (vf32)(((vi32)ml_quick_max(a, b) | (a != a)) & ((vi32)a | 0x7fffffff));
#endif
}

ML_INLINE vf32 ml_min_vf32(vf32 a, vf32 b) {
#if ML_NEON
  __asm__("fmin %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));
  return a;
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

// The coefficients are minimax fits for relative error.
constexpr std::string_view kExpAndTanh = R"(
ML_INLINE vf32 ml_horner(vf32 sum, vf32 x, f32 next) {
  return ml_fma_vf32(sum, x, ml_splat_vf32(next));
}

// Within 2 ulp, or 2.3 without fma. With x = n ln 2 + r, it is a polynomial in r, times 2^n.
ML_INLINE vf32 ml_exp_vf32(vf32 x) {
  // Lanes that give zero are set aside, since underflow is slow on some processors.
  vpred kept = ~(x < -104.0f);
#if ML_X86_BITS == 256
  __asm__("" : "+v"(kept));  // or gcc makes a slower blend of each "and"
#endif
  x = ml_quick_min(ml_splat_vf32(89.0f), (vf32)((vi32)x & kept));
  // The sum rounds to an integer, and its last nine bits are n plus twice the exponent's bias.
  const f32 shift = 0x1.8p23f + 254;
  const vf32 shifted = ml_horner(x, ml_splat_vf32(1.442695f), shift);
  const vf32 n = shifted - shift;
  vf32 r = ml_fma_vf32(n, ml_splat_vf32(-0.693359375f), x);
  r = ml_fma_vf32(n, ml_splat_vf32(2.1219444e-4f), r);
  vf32 p = ml_horner(ml_splat_vf32(0.008290297f), r, 0.041898023f);
  p = ml_horner(p, r, 0.16667637f);
  p = ml_horner(p, r, 0.49999148f);
  p = ml_horner(p, r, 0.9999997f);
  p = ml_horner(p, r, 1.0f);
  // In two factors, since 2^n itself may be too large or too small for a float.
  const vu32 half = (vu32)shifted >> 1;
  p = p * (vf32)(half << 23) * (vf32)(((vu32)shifted - half) << 23);
  return (vf32)((vi32)p & kept);
}

// Within 5.2 ulp, or 6.2 without fma, and never beyond 1. It is a rational function of |x|.
ML_INLINE vf32 ml_tanh_vf32(vf32 x) {
  const vf32 one = ml_splat_vf32(1.0f);
  const vf32 a = ml_abs_vf32(x);
  const vf32 s = a * a;
  vf32 p = ml_horner(ml_splat_vf32(1.4333024e-8f), s, 2.1299384e-5f);
  p = ml_horner(p, s, 0.0035370786f);
  p = ml_horner(p, s, 0.1341586f);
  vf32 q = ml_horner(ml_splat_vf32(8.1718883e-7f), s, 3.3537723e-4f);
  q = ml_horner(q, s, 0.026034491f);
  q = ml_horner(q, s, 0.46749187f);
  const vf32 y = ml_fma_vf32(p, s * a, a) / ml_horner(q, s, 1.0f);
  const vf32 magnitude = ml_select_vf32(a > 8.5f, one, ml_quick_min(one, y));
  return (vf32)((vi32)magnitude | ((vi32)x ^ (vi32)a));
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
  text += for_each("$T $LANE $SIGN", {"f32 f32", "i32 i32", "u32 u32", "bf16 u32", "pred i32 -"},
                   kTypes);
  text += kMasks;
  text += for_each("$T", {"i32", "u32", "bf16", "pred"}, kSelect);
  text += for_each("$T", {"f32", "i32", "u32"}, kWholeAccess);
  text += kNarrowAccess;
  text += for_each("$T $WORDS", {"f32 1", "i32 1", "u32 1", "bf16 0", "pred 0"}, kPartialAccess);
  text += for_each("$T $WORDS", {"f32 1", "i32 1", "u32 1", "bf16 0", "pred 0"}, kMaskedAccess);
  text += for_each("$T $OTHER $LOW $HIGH",
                   {"i32 u32 ~0x7fffffff 0x7fffffff", "u32 i32 0 0xffffffff"}, kIntegers);
  text += kRightShifts;
  text += for_each("$op $BEATS", {"max >", "min <"}, kQuickExtremum);
  text += kExtrema;
  text += for_each("$op $X86 $NEON", {"round_even 8 n", "floor 9 m", "ceil 10 p"}, kRounding);
  text += kFloats;
  text += kExpAndTanh;
  text += for_each(
      "$op $T",
      {"expm1 f32", "log f32", "log1p f32", "erf f32", "erfc f32", "lgamma f32", "cbrt f32",
       "tan f32", "sin f32", "cos f32", "leading_zeros i32", "leading_zeros u32"},
      kUnaryByLane);
  text += for_each("$op $T",
                   {"pow f32", "pow i32", "pow u32", "atan2 f32", "rem f32", "div i32", "rem i32",
                    "div u32", "rem u32"},
                   kBinaryByLane);
  return text;
}

}  // namespace meshloom::source
