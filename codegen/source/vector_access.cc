// Loads and stores of vectors. Elements of fewer than 32 bits are widened to their lanes.
#include "codegen/source/helpers.h"

namespace meshloom::source {
namespace {

constexpr std::string_view kStored = R"(
typedef $T ml_stored_$T __attribute__((vector_size(sizeof($T) * ML_LANES), aligned(1), may_alias));
)";

constexpr std::string_view kGather = R"(
ML_INLINE v$T ml_gather_v$T(const $T* p, i64 stride) {
  return (v$T)ML_EACH_LANE($SIGNp[l * stride]);
}
)";

constexpr std::string_view kWholeAccess = R"(
ML_INLINE v$T ml_load_v$T(const $T* p) { return *(const ml_stored_$T*)p; }

ML_INLINE void ml_store_v$T($T* p, v$T x) { *(ml_stored_$T*)p = x; }
)";

// $WIDEN and $NARROW end the names of x86's instructions. They are spelled out because gcc would
// convert lane by lane, as it does elsewhere unless each step at most doubles or halves the width.
constexpr std::string_view kNarrowAccess = R"(
ML_INLINE v$T ml_load_v$T(const $T* p) {
  v$T x;
#if ML_X86_BITS
  __asm__("vpmov$WIDEN %1, %0" : "=v"(x) : "m"(*(const ml_stored_$T*)p));
#else
  const ml_stored_$HALF half = __builtin_convertvector(*(const ml_stored_$T*)p, ml_stored_$HALF);
  x = __builtin_convertvector(half, v$T);
#endif
  return $SIGNx;
}

ML_INLINE void ml_store_v$T($T* p, v$T x) {
#if ML_X86_BITS == 512
  __asm__("vpmov$NARROW %1, %0" : "=m"(*(ml_stored_$T*)p) : "v"($SIGNx));
#else
  const ml_stored_$HALF half = __builtin_convertvector($SIGNx, ml_stored_$HALF);
  *(ml_stored_$T*)p = __builtin_convertvector(half, ml_stored_$T);
#endif
}
)";

// With AVX-512, these touch only the lanes whose bits are set.
constexpr std::string_view kWordsByBits = R"(
#define ML_LOAD_BITS_$T(p, bits) (v$T)__builtin_ia32_loadups512_mask((const f32*)p, (vf32){0}, bits)

#define ML_STORE_BITS_$T(p, x, bits) __builtin_ia32_storeups512_mask((f32*)p, (vf32)x, bits)
)";

constexpr std::string_view kNarrowByBits = R"(
#define ML_LOAD_BITS_$T(p, bits) ({ \
  v$T loaded; \
  __asm__("vpmov$WIDEN %1, %0%{%2%}%{z%}" \
          : "=v"(loaded) : "m"(*(const ml_stored_$T*)p), "Yk"((u16)(bits))); \
  $SIGNloaded; \
})

#define ML_STORE_BITS_$T(p, x, bits) \
  __asm__("vpmov$NARROW %1, %0%{%2%}" : "+m"(*(ml_stored_$T*)p) : "v"($SIGNx), "Yk"((u16)(bits)))
)";

// These touch the first n elements alone. $WORDS tells whether the masks of AVX2 fit the type.
constexpr std::string_view kPartialAccess = R"(
ML_INLINE v$T ml_load_first_v$T(const $T* p, i64 n) {
#if ML_X86_BITS == 512
  return ML_LOAD_BITS_$T(p, (1 << n) - 1);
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
#if ML_X86_BITS == 512
  ML_STORE_BITS_$T(p, x, (1 << n) - 1);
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
#if ML_X86_BITS == 512
  return ML_LOAD_BITS_$T(p, ML_BITS_OF(mask));
#elif $WORDS && ML_X86_BITS == 256
  return (v$T)__builtin_ia32_maskloadps256((const vf32*)p, mask);
#else
  return ml_any(~mask) ? ml_gather_where_v$T(p, 1, mask) : ml_load_v$T(p);
#endif
}
)";

}  // namespace

std::string vector_access() {
  const std::initializer_list<std::string_view> all = {
      "f32 1", "i32 1", "u32 1", "i16 0", "u16 0", "i8 0", "u8 0", "bf16 0", "f16 0", "pred 0 -"};
  std::string text = for_each("$T", all, kStored);
  text += for_each("$T", {"f32", "i32", "u32"}, std::string(kWholeAccess).append(kWordsByBits));
  text += for_each("$T $HALF $WIDEN $NARROW $SIGN",
                   {"i16 i16 sxwd dw", "u16 u16 zxwd dw", "i8 i16 sxbd db", "u8 u16 zxbd db",
                    "bf16 u16 zxwd dw", "f16 u16 zxwd dw", "pred u16 zxbd db -"},
                   std::string(kNarrowAccess).append(kNarrowByBits));
  text += for_each("$T $WORDS $SIGN", all,
                   std::string(kGather).append(kPartialAccess).append(kMaskedAccess));
  return text;
}

}  // namespace meshloom::source
