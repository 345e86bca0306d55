// Transcendental functions of f32 vectors. The coefficients are minimax fits for the relative error
// of the result, and docs/architecture.md has the errors that were measured.
#include "codegen/source/helpers.h"

namespace meshloom::source {
namespace {

constexpr std::string_view kSteps = R"(
ML_INLINE vf32 ml_horner(vf32 sum, vf32 x, f32 next) {
  return ml_fma_vf32(sum, x, ml_splat_vf32(next));
}

ML_INLINE vf32 ml_add_multiple(vf32 x, vf32 n, f32 factor) {
  return ml_fma_vf32(n, ml_splat_vf32(factor), x);
}

ML_INLINE vf32 ml_with_sign_of(vf32 magnitude, vf32 x) {
  return (vf32)((vi32)magnitude | ((vi32)x & ~0x7fffffff));
}

// The first part of ln 2 is so short that its product with a whole n is exact.
#define ML_LN2_HIGH 0.693359375f

#define ML_LN2_LOW -2.1219444e-4f
)";

// With x = n ln 2 + r, exp x is a polynomial in r, times 2^n.
constexpr std::string_view kExponentials = R"(
// A sum with this rounds to a whole n, and its last nine bits are n plus twice the exponent's bias.
#define ML_SHIFT (0x1.8p23f + 254)

ML_INLINE vf32 ml_shifted_exponent(vf32 x) {
  return ml_horner(x, ml_splat_vf32(1.442695f), ML_SHIFT);
}

ML_INLINE vf32 ml_less_ln2(vf32 x, vf32 n) {
  return ml_add_multiple(ml_add_multiple(x, n, -ML_LN2_HIGH), n, -ML_LN2_LOW);
}

// This is p 2^n, or zero where x is below the limit. Those lanes are set aside before the product,
// since underflow is slow on some processors.
ML_INLINE vf32 ml_scale_unless_below(vf32 p, vf32 shifted, vf32 x, f32 limit) {
#if ML_X86_BITS == 512
  const u16 kept = __builtin_ia32_cmpps512_mask(x, ml_splat_vf32(limit), /* not less */ 21, -1, 4);
  return __builtin_ia32_scalefps512_mask(p, shifted - ML_SHIFT, (vf32){0}, kept, 4);
#else
  vpred kept = ~(x < limit);
#if ML_X86_BITS == 256
  __asm__("" : "+v"(kept));  // or gcc makes a slower blend of each "and"
#endif
  // In two factors, since 2^n itself may be too large or too small for a float.
  const vu32 biased = (vu32)shifted & (vu32)kept;
  const vu32 half = biased >> 1;
  return (vf32)((vi32)p & kept) * (vf32)(half << 23) * (vf32)((biased - half) << 23);
#endif
}

ML_INLINE vf32 ml_exp_vf32(vf32 x) {
  x = ml_quick_min(ml_splat_vf32(89.0f), x);
  const vf32 shifted = ml_shifted_exponent(x);
  const vf32 r = ml_less_ln2(x, shifted - ML_SHIFT);
  vf32 p = ml_horner(ml_splat_vf32(0.008290297f), r, 0.041898023f);
  p = ml_horner(p, r, 0.16667637f);
  p = ml_horner(p, r, 0.49999148f);
  p = ml_horner(p, r, 0.9999997f);
  p = ml_horner(p, r, 1.0f);
  return ml_scale_unless_below(p, shifted, x, -104.0f);
}

// For |r| up to 0.35.
ML_INLINE vf32 ml_small_expm1(vf32 r) {
  vf32 p = ml_horner(ml_splat_vf32(0.0013872194f), r, 0.0083668735f);
  p = ml_horner(p, r, 0.041667428f);
  p = ml_horner(p, r, 0.16666542f);
  p = ml_horner(p, r, 0.49999997f);
  return ml_fma_vf32(p, r * r, r);
}

// Half of the result is formed first, since 2^n may be too large for a float.
ML_INLINE vf32 ml_expm1_vf32(vf32 x) {
  const vf32 held = ml_quick_max(ml_splat_vf32(-18.0f), ml_quick_min(ml_splat_vf32(89.0f), x));
  const vf32 shifted = ml_shifted_exponent(held);
  const vf32 q = ml_small_expm1(ml_less_ln2(held, shifted - ML_SHIFT));
  const vf32 scale = (vf32)(((vu32)shifted - 128) << 23);
  const vf32 half = ml_fma_vf32(scale, q, scale - 0.5f);
  return ml_select_vf32(ml_abs_vf32(x) < 0x1p-25f, x, half + half);
}

// A rational function of |x|, which never goes beyond 1.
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
  return ml_with_sign_of(ml_select_vf32(a > 8.5f, one, ml_quick_min(one, y)), x);
}
)";

// With x = 2^n (1 + f), and 1 + f within a factor of sqrt 2 of 1, log x is n ln 2 + log1p f.
constexpr std::string_view kLogarithms = R"(
// This is log(x / 2^scaled) + small, for a positive normal x.
ML_INLINE vf32 ml_normal_log(vf32 x, vi32 scaled, vf32 small) {
  const vi32 exponent = (vi32)((vu32)x - /* the root of a half */ 0x3f3504f3) >> 23;
  const vf32 f = (vf32)((vu32)x - ((vu32)exponent << 23)) - 1.0f;
  const vf32 n = ml_vf32_from_vi32(exponent - scaled);
  vf32 p = ml_horner(ml_splat_vf32(0.08740536f), f, -0.14309916f);
  p = ml_horner(p, f, 0.14916784f);
  p = ml_horner(p, f, -0.16570027f);
  p = ml_horner(p, f, 0.19962156f);
  p = ml_horner(p, f, -0.25001785f);
  p = ml_horner(p, f, 0.33333948f);
  p = ml_horner(p, f, -0.4999999f);
  const vf32 rest = ml_fma_vf32(p, f * f, ml_add_multiple(small, n, ML_LN2_LOW));
  return ml_add_multiple(f + rest, n, ML_LN2_HIGH);
}

// This is y where x is positive and finite, and log x elsewhere.
ML_INLINE vf32 ml_log_at_edges(vf32 x, vf32 y) {
  const vf32 infinity = ml_splat_vf32(__builtin_inff());
  y = ml_select_vf32(x < infinity, y, x);
  y = ml_select_vf32(x == 0.0f, -infinity, y);
  return ml_select_vf32(x < 0.0f, ml_splat_vf32(__builtin_nanf("")), y);
}

// The bits of a subnormal number count units of 2^-149.
ML_INLINE vf32 ml_log_vf32(vf32 x) {
  const vpred is_subnormal = x < 0x1p-126f;
  const vf32 normal = ml_select_vf32(is_subnormal, ml_vf32_from_vi32((vi32)x), x);
  return ml_log_at_edges(x, ml_normal_log(normal, is_subnormal & 149, (vf32){0}));
}

// What the sum with 1 loses is put back, to first order.
ML_INLINE vf32 ml_log1p_vf32(vf32 x) {
  const vf32 sum = x + 1.0f;
  const vf32 y = ml_normal_log(sum, (vi32){0}, (x - (sum - 1.0f)) / sum);
  return ml_log_at_edges(sum, ml_with_sign_of(y, x));
}
)";

constexpr std::string_view kErrorFunctions = R"(
// An odd polynomial below 1, and one less the exponential of a polynomial from there on.
ML_INLINE vf32 ml_erf_vf32(vf32 x) {
  const vf32 a = ml_quick_min(ml_splat_vf32(4.0f), ml_abs_vf32(x));
  const vf32 s = a * a;
  vf32 p = ml_horner(ml_splat_vf32(7.806903e-5f), s, -7.997853e-4f);
  p = ml_horner(p, s, 0.005187162f);
  p = ml_horner(p, s, -0.026853347f);
  p = ml_horner(p, s, 0.11283579f);
  p = ml_horner(p, s, -0.37612626f);
  p = ml_horner(p, s, 0.12837917f);
  const vf32 t = a - 1.0f;
  vf32 q = ml_horner(ml_splat_vf32(-0.0011569681f), t, 0.009046319f);
  q = ml_horner(q, t, -0.04104715f);
  q = ml_horner(q, t, -0.8432181f);
  q = ml_horner(q, t, -2.63896f);
  q = ml_horner(q, t, -1.8496056f);
  return ml_with_sign_of(ml_select_vf32(a < 1.0f, ml_fma_vf32(p, a, a), 1.0f - ml_exp_vf32(q)), x);
}

// For a = |x| this is exp(-a^2) / (a sqrt(pi) + p / q), in which the errors of p and q fade with a.
ML_INLINE vf32 ml_erfc_vf32(vf32 x) {
  const vf32 a = ml_quick_min(ml_splat_vf32(10.25f), ml_abs_vf32(x));
  vf32 p = ml_horner(ml_splat_vf32(0.04029651f), a, 0.25506088f);
  p = ml_horner(p, a, 0.70154727f);
  p = ml_horner(p, a, 1.0f);
  vf32 q = ml_horner(ml_splat_vf32(0.0455113f), a, 0.28674537f);
  q = ml_horner(q, a, 0.8485414f);
  q = ml_horner(q, a, 1.3456194f);
  q = ml_horner(q, a, 1.0f);
  const vf32 ratio = q / ml_fma_vf32(a * 1.7724539f, q, p);
  // The exponential would magnify the rounding of the square, so that is taken apart.
  const vf32 power = -a * a;
  const vf32 shifted = ml_shifted_exponent(power);
#if ML_FUSES
  const vf32 r = ml_less_ln2(power, shifted - ML_SHIFT) - ml_fma_vf32(a, a, power);
#else
  const vf32 high = (vf32)((vi32)a & ~0xfff);
  const vf32 r = ml_less_ln2(-high * high, shifted - ML_SHIFT) - (a - high) * (a + high);
#endif
  const vf32 unscaled = ml_fma_vf32(ml_small_expm1(r), ratio, ratio);
  const vf32 y = ml_scale_unless_below(unscaled, shifted, power, -102.0f);
  return ml_select_vf32(x < 0.0f, 2.0f - y, y);
}
)";

constexpr std::string_view kQuarterTurns = R"(
// Near a multiple of pi / 2, up to 47 bits cancel.
ML_INLINE vf32 ml_less_quarter_turns(vf32 a, vf32 n) {
#if ML_FUSES
  a = ml_add_multiple(a, n, -0x1.921fb6p0f);
  return ml_add_multiple(ml_add_multiple(a, n, 0x1.777a5cp-25f), n, 0x1.ee59dap-50f);
#else
  typedef f64 doubles __attribute__((vector_size(8 * ML_LANES)));
  const doubles turns = __builtin_convertvector(n, doubles);
  const doubles near = __builtin_convertvector(a, doubles) - turns * 0x1.921fb544p0;
  return __builtin_convertvector(near - turns * 0x1.0b4611a626331p-34, vf32);
#endif
}

#define ML_MAX_ANGLE 0x1p18f

// This is sin(a + quarters * pi / 2), for a from 0 to the limit above.
ML_INLINE vf32 ml_turned_sine(vf32 a, u32 quarters) {
  const vf32 shifted = ml_horner(a, ml_splat_vf32(0.63661975f), 0x1.8p23f);
  const vf32 r = ml_less_quarter_turns(a, shifted - 0x1.8p23f);
  const vf32 s = r * r;
  vf32 sine = ml_horner(ml_splat_vf32(-1.9484498e-4f), s, 0.008331927f);
  sine = ml_fma_vf32(ml_horner(sine, s, -0.16666651f), s * r, r);
  vf32 cosine = ml_horner(ml_splat_vf32(2.439365e-5f), s, -0.0013886959f);
  cosine = ml_horner(cosine, s, 0.041666638f);
  cosine = ml_horner(ml_horner(cosine, s, -0.5f), s, 1.0f);
  const vu32 quadrant = (vu32)shifted + quarters;
  const vf32 y = ml_select_vf32((vi32)(quadrant << 31) < 0, cosine, sine);
  return (vf32)((vu32)y ^ (quadrant << 30 & 0x80000000));
}
)";

// $ODD is the sign bit for an odd function. No lane's result depends on the other lanes.
constexpr std::string_view kSineOrCosine = R"(
ML_NOINLINE vf32 ml_$op_of_large_lanes(vf32 x, vf32 y) {
  for (int l = 0; l < ML_LANES; ++l) {
    if (ml_abs_f32(x[l]) > ML_MAX_ANGLE) y[l] = ml_$op_f32(x[l]);
  }
  return y;
}

ML_INLINE vf32 ml_$op_vf32(vf32 x) {
  const vf32 a = ml_abs_vf32(x);
  const vf32 y = (vf32)((vu32)ml_turned_sine(a, $QUARTERS) ^ ((vu32)x & $ODD));
  return __builtin_expect(ml_any(a > ML_MAX_ANGLE), 0) ? ml_$op_of_large_lanes(x, y) : y;
}
)";

}  // namespace

std::string vector_math() {
  std::string text(kSteps);
  text += kExponentials;
  text += kLogarithms;
  text += kErrorFunctions;
  text += kQuarterTurns;
  text += for_each("$op $QUARTERS $ODD", {"sin 0 0x80000000", "cos 1 0"}, kSineOrCosine);
  return text;
}

}  // namespace meshloom::source
