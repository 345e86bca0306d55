#include "runtime/signature.h"

#include "support.h"

namespace meshloom::runtime {
namespace {

using testing::EndsWith;

Signature example() {
  const SymInt n = SymInt::symbol("n");
  const SymInt m = SymInt::symbol("m");
  return {.symbols = {{.name = "n", .min = 2, .max = 100, .multiple = 2}, {.name = "m"}},
          .params = {{"cache", DType::F32, {n + m, 8}},
                     {"x", DType::F32, {2 * n + 1}},
                     {"y", DType::F32, {n}}}};
}

Bindings bind_shapes(const std::vector<Extents>& shapes) {
  std::vector<ArgumentType> types;
  types.reserve(shapes.size());
  for (const Extents& shape : shapes) types.push_back({DType::F32, shape});
  return example().bind(types);
}

std::string complaint(const std::vector<Extents>& shapes) {
  return error_of([&] { bind_shapes(shapes); });
}

TEST(Signature, SolvesSymbolsInAnyOrder) {
  EXPECT_EQ(bind_shapes({{7, 8}, {9}, {4}}), (Bindings{{"n", 4}, {"m", 3}}));
}

TEST(Signature, NamesTheParameterThatDisagrees) {
  EXPECT_EQ(complaint({{7, 8}}), "expected 3 arguments, got 1: the first one missing is x");
  EXPECT_EQ(complaint({{7, 8}, {9}, {4}, {4}}), "expected 3 arguments, got 4");
  EXPECT_EQ(complaint({{7, 9}, {9}, {4}}),
            "argument 0 (cache): expected f32[m + n, 8], got f32[7, 9]");
  EXPECT_EQ(complaint({{7, 8}, {9}, {4, 1}}), "argument 2 (y): expected f32[n], got f32[4, 1]");
  EXPECT_EQ(complaint({{7, 8}, {9}, {6}}),
            "argument 2 (y): expected f32[n], got f32[6]: n is 4 (from x)");
  EXPECT_EQ(error_of([] { example().check(2, {DType::I32, {4}}); }),
            "argument 2 (y): expected f32[n], got i32[4]");
}

TEST(Signature, ChecksBounds) {
  EXPECT_THAT(complaint({{7, 8}, {8}, {4}}), EndsWith("no whole n makes 2 * n + 1 equal 8"));
  EXPECT_THAT(complaint({{7, 8}, {7}, {3}}), EndsWith("n is 3, but must be a multiple of 2"));
  EXPECT_THAT(complaint({{7, 8}, {205}, {102}}), EndsWith("n is 102, but must be at most 100"));
  EXPECT_THAT(complaint({{4, 8}, {9}, {4}}), EndsWith("m is 0, but must be at least 1"));
}

TEST(Signature, RefusesASymbolThatItCannotSolveFor) {
  const SymInt n = SymInt::symbol("n");
  const Signature square{.symbols = {{"n"}}, .params = {{"x", DType::F32, {n * n}}}};
  EXPECT_EQ(error_of([&] { square.bind({{DType::F32, {9}}}); }),
            "the arguments' shapes do not determine the symbol n");
}

}  // namespace
}  // namespace meshloom::runtime
