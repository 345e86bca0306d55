// The loops that a schedule writes. tests/python/test_schedule.py runs them.
#include "tir/schedule/schedule.h"

#include <gtest/gtest.h>

#include "tir/footprint.h"
#include "tir/text/parser.h"
#include "tir/text/printer.h"

namespace meshloom::tir {
namespace {

TEST(Schedule, ClearsAndFinishesATileAroundItsReduction) {
  Schedule schedule(parse_kernel(R"(kernel @f(a: f32[n, 3]) -> (b: f32[n]) {
    block b[%i < n] = (sum(%k < 3) a[%i, %k]) + 1
  })"));
  const auto [outer, inner] = schedule.split("%i", 4);
  schedule.reorder({"%k", inner});
  schedule.parallel(outer);
  EXPECT_THROW(schedule.unroll("%i"), Error);
  EXPECT_EQ(print(schedule.kernel()), print(parse_kernel(R"(kernel @f(a: f32[n, 3]) -> (b: f32[n]) {
    for %io < ceildiv(n, 4) parallel {
      for %ii < min(4, n - 4 * %io) { b[4 * %io + %ii] = 0 }
      for %k < 3 {
        for %ii < min(4, n - 4 * %io) { b[4 * %io + %ii] = b[4 * %io + %ii] + a[4 * %io + %ii, %k] }
      }
      for %ii < min(4, n - 4 * %io) { b[4 * %io + %ii] = b[4 * %io + %ii] + 1 }
    }
  })")));
}

bool is_independent(const std::string& body) {
  const Kernel kernel =
      parse_kernel("kernel @f(a: i64[n]) -> (b: i64[n, n]) { for %i < n { " + body + " } }");
  return has_independent_iterations(*kernel.body[0].as<For>(), {{"b", kernel.outputs[0]}});
}

TEST(Footprint, ProvesIterationsIndependent) {
  EXPECT_TRUE(is_independent("for %j < n { b[%j, %i] = b[0, %i] }"));
  EXPECT_TRUE(is_independent("for %j < min(4, n - 4 * %i) { b[4 * %i + %j, 0] = 1 }"));
  EXPECT_TRUE(is_independent("b[floordiv(%i, n), mod(%i, n)] = 1"));
  EXPECT_TRUE(is_independent("local t: i64[]  t[] = a[0]  b[n - 1 - %i, 0] = t[]"));
}

TEST(Footprint, FindsEachWayToCollide) {
  EXPECT_FALSE(is_independent("b[0, 0] = a[%i]"));
  EXPECT_FALSE(is_independent("b[%i, 0] = b[%i + 1, 0]"));
  EXPECT_FALSE(is_independent("b[%i, 0] = b[0, %i]"));
  EXPECT_FALSE(is_independent("b[floordiv(%i, 2), 0] = a[%i]"));
  EXPECT_FALSE(is_independent("for %j < 5 { b[4 * %i + %j, 0] = a[%i] }"));
  EXPECT_FALSE(is_independent("let %at = a[%i]  b[%i + %at, 0] = %at"));
}

}  // namespace
}  // namespace meshloom::tir
