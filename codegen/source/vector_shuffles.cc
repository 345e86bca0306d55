// Helpers that move elements between the lanes of vectors.
#include "codegen/source/helpers.h"
#include "core/format.h"

namespace meshloom::source {
namespace {

// The numbers name lanes of a followed by b.
constexpr std::string_view kShuffle = R"(
#ifdef __clang__
#define ML_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define ML_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vi32){__VA_ARGS__})
#endif
)";

template <typename Lane>
std::string shuffle(const std::string& a, const std::string& b, int64_t lanes, const Lane& source) {
  std::string text = fmt::format("ML_SHUFFLE({}, {}", a, b);
  for (int64_t l = 0; l < lanes; ++l) text += fmt::format(", {}", source(l));
  return text + ")";
}

std::string fold(std::string_view name, std::string_view combine, int64_t lanes) {
  std::string text = fmt::format("\nML_INLINE f32 ml_fold_{}(vf32 x) {{\n  vf32 y;\n", name);
  for (int64_t step = lanes / 2; step > 0; step /= 2) {
    text += fmt::format("  y = {};\n  x = {};\n",
                        shuffle("x", "x", lanes, [&](int64_t l) { return l ^ step; }), combine);
  }
  return text + "  return x[0];\n}\n";
}

// Each round swaps one bit of the row's number with the same bit of the lane's.
std::string transposition(int64_t lanes) {
  std::string text =
      "\n// A square of elements of 32 bits.\n"
      "ML_NOINLINE void ml_transpose(void* to, const void* from) {\n  vf32 "
      "t;\n";
  for (int64_t r = 0; r < lanes; ++r) {
    text += fmt::format("  vf32 r{} = ml_load_vf32((const f32*)from + {});\n", r, r * lanes);
  }
  for (int64_t bit = 1; bit < lanes; bit *= 2) {
    for (int64_t r = 0; r < lanes; ++r) {
      if ((r & bit) != 0) continue;
      const std::string a = fmt::format("r{}", r);
      const std::string b = fmt::format("r{}", r + bit);
      text += fmt::format(
          "  t = {2};\n  {1} = {3};\n  {0} = t;\n", a, b,
          shuffle(a, b, lanes, [&](int64_t l) { return (l & bit) != 0 ? lanes + l - bit : l; }),
          shuffle(a, b, lanes, [&](int64_t l) { return (l & bit) != 0 ? lanes + l : l + bit; }));
    }
  }
  for (int64_t r = 0; r < lanes; ++r) {
    text += fmt::format("  ml_store_vf32((f32*)to + {}, r{});\n", r * lanes, r);
  }
  return text + "}\n";
}

}  // namespace

std::string vector_shuffles(int64_t lanes) {
  return std::string(kShuffle) + fold("sum", "x + y", lanes) + fold("product", "x * y", lanes) +
         fold("max", "ml_max_vf32(x, y)", lanes) + fold("min", "ml_min_vf32(x, y)", lanes) +
         transposition(lanes);
}

}  // namespace meshloom::source
