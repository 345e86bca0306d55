// Sweeps over layouts and exchanges. A failure prints the program and the stage that went wrong.
#include <algorithm>
#include <map>

#include "passes/distributed/exchange_plan.h"
#include "sharding_support.h"

namespace meshloom::sharding_test {
namespace {

void check_all_pairs(const std::string& header, const std::string& shape, const Names& layouts) {
  for (const std::string& from : layouts) {
    std::string body;
    Names results;
    for (const std::string& to : layouts) {
      // Each move starts from a value of its own, or it would start from the nearest earlier one.
      const size_t i = results.size();
      body += fmt::format(
          "%a{0} = redistribute(%a) : f32[{1}] on @m{2}\n"
          "%b{0} = redistribute(%a{0}) : f32[{1}] on @m{3}\n",
          i, shape, from, to);
      results.push_back(fmt::format("%b{}", i));
    }
    checked(fmt::format("{} func @main(%a: f32[{}] on @m{}) {{\n{} return {} }}", header, shape,
                        from, body, join(results)));
    if (testing::Test::HasFailure()) return;
  }
}

const Names kLayouts = {"[_, _]",
                        "[x, _]",
                        "[y, _]",
                        "[_, x]",
                        "[_, y]",
                        "[x, y]",
                        "[y, x]",
                        "[(x, y), _]",
                        "[(y, x), _]",
                        "[_, (x, y)]",
                        "[_, (y, x)]",
                        "[_, _] partial(sum: x)",
                        "[_, _] partial(sum: y, x)",
                        "[_, _] partial(max: x, y)",
                        "[x, _] partial(sum: y)",
                        "[_, y] partial(min: x)"};

TEST(Redistribution, AllPairsOfUnevenLayouts) {
  check_all_pairs("mesh @m = [x=2, y=3]", "7, 11", kLayouts);
}

TEST(Redistribution, AllPairsOfSymbolicLayouts) {
  check_all_pairs("mesh @m = [x=2, y=2] symbol n (typical=5) symbol k (multiple=4, typical=4)",
                  "n, k", kLayouts);
}

TEST(Redistribution, AllPairsWithSubAxes) {
  check_all_pairs("mesh @m = [x=6]", "6, 5",
                  {"[x, _]", "[_, x]", "[x:(1)2, x:(2)3]", "[x:(3)2, x:(1)3]",
                   "[(x:(2)3, x:(1)2), _]", "[x:(1)3, _]", "[_, _] partial(sum: x)",
                   "[x:(1)2, _] partial(sum: x:(2)3)", "[_, _] partial(sum: x:(3)2)"});
}

TEST(ExchangePlan, TakesAsManyRoundsAsTheBusiestDevice) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) { return static_cast<int64_t>(random() % n); };
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t length = 1 + below(20);
    const int64_t devices = 2 + below(7);
    std::vector<distributed::Need> needs(1 + below(30));
    for (size_t view = 0; view < needs.size(); ++view) {
      const int64_t begin = below(length);
      needs[view] = {
          below(devices), below(devices), {begin, begin + 1 + below(length - begin)}, view, 0};
    }
    const distributed::ExchangePlan plan =
        distributed::plan_exchange(length, devices, needs.size(), needs);
    std::map<std::pair<bool, int64_t>, size_t> last_round;
    std::map<std::pair<bool, int64_t>, size_t> load;
    size_t busiest = 0;
    for (size_t r = 1; r <= plan.rounds.size(); ++r) {
      for (const auto& message : plan.rounds[r - 1].messages) {
        for (const auto& end :
             {std::pair(true, message.source), std::pair(false, message.target)}) {
          ASSERT_LT(std::exchange(last_round[end], r), r);
          busiest = std::max(busiest, ++load[end]);
        }
      }
    }
    ASSERT_EQ(plan.rounds.size(), busiest);
  }
}

}  // namespace
}  // namespace meshloom::sharding_test
