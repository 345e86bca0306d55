// The verifier, the interpreter and the access analysis.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "../core/damaged_text.h"
#include "tir/access.h"
#include "tir/interpreter.h"
#include "tir/text/parser.h"
#include "tir/verifier.h"

namespace meshloom::tir {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Tensor counting(const Extents& shape) {
  Tensor tensor(DType::F32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, Scalar::from_int(DType::F32, i));
  return tensor;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.at(i).to_double();
  return values;
}

const char* const kMatmul = R"(
  kernel @f(a: f32[2, 3], b: f32[2, 3]) -> (out: f32[2, 2]) {
    block out[%i < 2, %j < 2] = sum(%k < 3) a[%i, %k] * b[%j, %k]
  })";

TEST(TirInterpreter, ABlockAndItsLoopsAgree) {
  const Kernel loops = parse_kernel(R"(
    kernel @f(a: f32[2, 3], b: f32[2, 3]) -> (out: f32[2, 2]) {
      for %i < 2 parallel {
        for %j < 2 {
          out[%i, %j] = 0.0
          for %k < 3 unrolled { out[%i, %j] = fma(a[%i, %k], b[%j, %k], out[%i, %j]) }
        }
      }
    })");
  for (const Kernel& kernel : {parse_kernel(kMatmul), loops}) {
    const std::vector<Tensor> results = interpret(kernel, {counting({2, 3}), counting({2, 3})}, {});
    EXPECT_THAT(values_of(results[0]), ElementsAre(5, 14, 14, 50));
  }
}

TEST(TirInterpreter, ChecksBoundsInTheChosenArmOnly) {
  const auto run = [](const std::string& value) {
    const std::string text =
        "kernel @f(a: f32[2]) -> (out: f32[3]) { block out[%i < 3] = " + value + " }";
    return values_of(interpret(parse_kernel(text), {counting({2})}, {})[0]);
  };
  EXPECT_THAT(run("%i < 2 ? a[%i] : 7.0"), ElementsAre(0, 1, 7));
  EXPECT_THAT(test::error_of([&] { run("a[%i]"); }),
              HasSubstr("index 2 is outside dimension 0 of a"));
}

TEST(TirVerifier, RefusesBrokenKernels) {
  const Buffer a{"a", DType::F32, {4}};
  const Buffer out{"out", DType::F32, {4}};
  const Iter i{"%i", 4};
  const Stmt copy = stmt(Store{"out", {i.index()}, a.at({i.index()})});
  const auto error_in = [&](const Body& body) {
    return test::error_of(
        [&] { verify({.name = "f", .inputs = {a}, .outputs = {out}, .body = body}, {}); });
  };
  const auto loop = [](const Iter& iter, LoopKind kind, const Stmt& inner) {
    return stmt(For{iter, kind, 0, {inner}});
  };
  EXPECT_THAT(error_in({}), HasSubstr("out is never written"));
  EXPECT_THAT(error_in({copy}), HasSubstr("%i is not defined"));
  EXPECT_THAT(error_in({stmt(Block{"a", {i}, out.at({0})})}), HasSubstr("the input a is written"));
  EXPECT_THAT(error_in({stmt(Block{"out", {i}, out.at({0})})}), HasSubstr("reads itself"));
  EXPECT_THAT(error_in({stmt(Block{"out", {{"%i", 3}}, a.at({0})})}), HasSubstr("covers [3]"));
  EXPECT_THAT(error_in({loop(i, LoopKind::Serial, loop(i, LoopKind::Serial, copy))}),
              HasSubstr("defined twice"));
  EXPECT_THAT(error_in({loop({"%o", 2}, LoopKind::Serial, loop(i, LoopKind::Parallel, copy))}),
              HasSubstr("is nested"));
}

TEST(Access, FindsTheFactorsOfAMatmul) {
  const Kernel kernel = parse_kernel(kMatmul);
  const FactorRule rule = factors_of(kernel);
  EXPECT_THAT(rule.operands, ElementsAre(ElementsAre(0, 2), ElementsAre(1, 2)));
  EXPECT_EQ(rule.factors[2].kind, Factor::Kind::Reduction);
  EXPECT_EQ(as_contraction(kernel).value_or(Contraction{}).flops(), 24);
}

TEST(Access, LeavesWholeWhatItCannotExplain) {
  const Kernel kernel = parse_kernel(R"(
    kernel @f(a: f32[4, 4], b: f32[4, 4]) -> (out: f32[4]) {
      block out[%i < 4] = a[%i, %i] + b[%i, 0] * b[3 - %i, 0]
    })");
  EXPECT_THAT(factors_of(kernel).operands,
              ElementsAre(ElementsAre(0, kNoFactor), ElementsAre(kNoFactor, kNoFactor)));
  EXPECT_FALSE(as_contraction(kernel));
  EXPECT_FALSE(as_window_update(kernel));
}

}  // namespace
}  // namespace meshloom::tir
