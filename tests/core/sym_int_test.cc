#include "core/sym_int.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"
#include "core/facts.h"

namespace meshloom {
namespace {

const SymInt n = SymInt::symbol("n");
const SymInt i = SymInt::symbol("i");
const SymInt j = SymInt::symbol("j");

TEST(SymInt, EqualPolynomialsHaveOneForm) {
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(floordiv(6 * n + 7, 3), 2 * n + 2);
  EXPECT_EQ(floordiv(floordiv(n, 2), 4), floordiv(n, 8));
  EXPECT_EQ(min(n, i), min(i, n));
  EXPECT_EQ((4 * n * i + j).stride_of("i"), 4 * n);
  EXPECT_EQ(floordiv(i, 2).stride_of("i"), std::nullopt);
}

TEST(SymInt, RefusesOverflowAndDivisionByZero) {
  EXPECT_THROW((n * n * n).evaluate({{"n", int64_t{1} << 30}}), Error);
  EXPECT_THROW(floordiv(n, 0), Error);
  EXPECT_THROW(n.evaluate({}), Error);
}

TEST(Facts, SeesThroughTheDigitsOfAReshape) {
  Facts facts({{.name = "n", .multiple = 4}});
  facts.assume("i", 0, n - 1);
  facts.assume("j", 0, 7);
  EXPECT_EQ(facts.simplify(floordiv(8 * i + j, 16)), floordiv(i, 2));
  EXPECT_EQ(facts.simplify(floordiv(n * j + i, n)), j);
  EXPECT_EQ(facts.simplify(linearize(delinearize(i, {n, 3, 5}), {n, 3, 5})), i);
  EXPECT_EQ(facts.simplify(min(i, n - 1)), i);
  EXPECT_TRUE(facts.proves_multiple(3 * n, 6));
  EXPECT_FALSE(facts.proves_at_most(i, n - 2));
}

// An expression, and its meaning worked out with plain integers.
struct Drawn {
  SymInt symbolic;
  std::function<int64_t(const Bindings&)> plain;
};

int64_t floor_of(int64_t a, int64_t b) { return a >= 0 ? a / b : -((b - 1 - a) / b); }

Drawn draw(std::mt19937& random, int depth) {
  const auto below = [&](int count) { return static_cast<int64_t>(random() % count); };
  if (depth == 0) {
    const std::string name(1, "nij"[below(3)]);
    const int64_t scale = below(13) - 4;
    const int64_t offset = below(9) - 4;
    return {scale * SymInt::symbol(name) + offset,
            [=](const Bindings& at) { return scale * at.at(name) + offset; }};
  }
  const Drawn a = draw(random, depth - 1);
  const Drawn b = draw(random, static_cast<int>(below(depth)));
  const SymInt divisor = below(4) == 0 ? n : SymInt(1 + below(16));
  const auto quotient = [=](const Bindings& at) {
    return floor_of(a.plain(at), divisor.evaluate(at));
  };
  switch (below(7)) {
    case 0: return {floordiv(a.symbolic, divisor), quotient};
    case 1:
      return {mod(a.symbolic, divisor), [=](const Bindings& at) {
                return a.plain(at) - quotient(at) * divisor.evaluate(at);
              }};
    case 2:
      return {min(a.symbolic, b.symbolic),
              [=](const Bindings& at) { return std::min(a.plain(at), b.plain(at)); }};
    case 3:
      return {max(a.symbolic, b.symbolic),
              [=](const Bindings& at) { return std::max(a.plain(at), b.plain(at)); }};
    case 4:
      return {a.symbolic * b.symbolic,
              [=](const Bindings& at) { return a.plain(at) * b.plain(at); }};
    case 5:
      return {a.symbolic - b.symbolic,
              [=](const Bindings& at) { return a.plain(at) - b.plain(at); }};
    default:
      return {a.symbolic + b.symbolic,
              [=](const Bindings& at) { return a.plain(at) + b.plain(at); }};
  }
}

TEST(Facts, SimplificationsAndProofsHoldAtEveryPoint) {
  std::mt19937 random(7);
  Facts facts({{.name = "n", .min = 1, .max = 6}});
  facts.assume("i", 0, n - 1);
  facts.assume("j", 0, 3);
  int proofs = 0;
  for (int round = 0; round < 3000; ++round) {
    const Drawn drawn = draw(random, 1 + round % 3);
    const SymInt simple = facts.simplify(drawn.symbolic);
    const bool proved = facts.proves_at_most(0, drawn.symbolic);
    proofs += proved ? 1 : 0;
    for (int64_t point = 0; point < int64_t{6} * 6 * 4; ++point) {
      const Bindings at{{"n", 1 + point / 24}, {"i", point / 4 % 6}, {"j", point % 4}};
      if (at.at("i") >= at.at("n")) continue;
      const int64_t expected = drawn.plain(at);
      ASSERT_EQ(drawn.symbolic.evaluate(at), expected) << drawn.symbolic.str();
      ASSERT_EQ(simple.evaluate(at), expected)
          << drawn.symbolic.str() << " became " << simple.str();
      ASSERT_TRUE(!proved || expected >= 0) << drawn.symbolic.str();
    }
  }
  EXPECT_GT(proofs, 500);
}

}  // namespace
}  // namespace meshloom
