#include "fake_platform.h"
#include "runtime/executor.h"
#include "runtime/sharded_tensor.h"
#include "support.h"

namespace meshloom::runtime {
namespace {

constexpr int64_t kLength = 1024;
constexpr int64_t kBytes = 4 * kLength;

class PackingTest : public testing::Test {
 protected:
  PackingTest() {
    platform->kernels["pack"] = [this](const KernelCall& call) {
      ++packs;
      if (broken) fail("it broke");
      platform->kernels.at("double")(call);
    };
  }

  // out0 = 4 * w, where the first doubling is a packing. It is written `uses` times.
  std::shared_ptr<Executable> build(int64_t devices, const std::string& key = "doubled",
                                    int uses = 1, const SymInt& tasks = ProgramBuilder::n()) {
    ProgramBuilder b(devices);
    const BufferId w = b.param("w", b.replicated());
    const BufferId out = b.result(b.replicated());
    for (int use = 0; use < uses; ++use) {
      const BufferId packed = b.slot(0, b.n());
      b.launch("pack", {w, packed}, tasks).packing = Packing{w, packed, key};
      b.launch("double", {packed, out}, tasks);
    }
    return load(b.program, platform);
  }

  // How many packing launches a call makes, whose result is checked.
  int packs_in_call(Executable& executable, const Argument& w) {
    packs = 0;
    EXPECT_EQ(executable.call({w})[0]->gather(), ramp({kLength}, 4, 4));
    return packs;
  }

  std::vector<int> packs_in_four_calls(Executable& executable, const Argument& w) {
    std::vector<int> counts(4);
    for (int& count : counts) count = packs_in_call(executable, w);
    return counts;
  }

  std::shared_ptr<FakePlatform> platform = std::make_shared<FakePlatform>();
  std::atomic<int> packs = 0;
  bool broken = false;
};

TEST_F(PackingTest, IsSkippedFromTheThirdCallOnAPlacedArgument) {
  const auto executable = build(1);
  EXPECT_EQ(packs_in_four_calls(*executable, executable->place(0, ramp({kLength}))),
            (std::vector{1, 1, 0, 0}));
  EXPECT_EQ(packs_in_four_calls(*executable, ramp({kLength})), (std::vector{1, 1, 1, 1}));
}

TEST_F(PackingTest, TwoUsesInOneCallAreNotAReuse) {
  const auto executable = build(1, "doubled", 2);
  EXPECT_EQ(packs_in_four_calls(*executable, executable->place(0, ramp({kLength}))),
            (std::vector{2, 2, 0, 0}));
  EXPECT_THAT(executable->report(), testing::HasSubstr(R"("packed_bytes_per_device":64,)"));
}

TEST_F(PackingTest, AKeptCopyIsNotTemporaryMemory) {
  EXPECT_THAT(build(1)->report(), testing::HasSubstr(R"("temporary_bytes_per_device":0,)"
                                                     R"("packed_bytes_per_device":64,)"));
}

TEST_F(PackingTest, IsSharedBetweenExecutablesByKey) {
  const ShardedTensorPtr w = build(1)->place(0, ramp({kLength}));
  packs_in_four_calls(*build(1), w);
  EXPECT_EQ(packs_in_call(*build(1), w), 0);
  EXPECT_EQ(packs_in_call(*build(1, "another"), w), 1);
}

TEST_F(PackingTest, ALaunchWithNoTasksIsNotAUse) {
  const auto idle = build(1, "doubled", 1, 0);
  const ShardedTensorPtr w = idle->place(0, ramp({kLength}));
  for (int i = 0; i < 3; ++i) idle->call({w});
  EXPECT_EQ(*platform->live_bytes, 2 * kBytes);  // w, and a result in the pool
  EXPECT_EQ(packs_in_four_calls(*build(1), w), (std::vector{1, 1, 0, 0}));
}

TEST_F(PackingTest, TheCopyReplacesTheSlotAndIsFreedWithTheTensor) {
  const auto executable = build(2);
  ShardedTensorPtr w = executable->place(0, ramp({kLength}));
  packs_in_call(*executable, w);
  EXPECT_EQ(*platform->live_bytes, (1 + 2 + 2) * kBytes);  // w, two results and two slots
  packs_in_four_calls(*executable, w);
  EXPECT_EQ(*platform->live_bytes, (1 + 2 + 1) * kBytes);  // the replicas share one copy
  w.reset();
  EXPECT_EQ(*platform->live_bytes, 2 * kBytes);
}

TEST_F(PackingTest, ACopyFromAFailedCallIsNotTrusted) {
  const auto executable = build(1);
  const ShardedTensorPtr w = executable->place(0, ramp({kLength}));
  packs_in_call(*executable, w);
  broken = true;
  EXPECT_THROW(executable->call({w}), Error);
  broken = false;
  EXPECT_EQ(packs_in_four_calls(*executable, w), (std::vector{1, 0, 0, 0}));
}

TEST(PackedCopies, RemembersOnlyTheLatestVariantsOfAKey) {
  PackedCopies copies;
  for (int64_t call = 1; call <= 10; ++call) {
    copies.request("key", {call}, call);
    EXPECT_EQ(copies.request("key", {0}, call)->first_call, 1);
  }
  EXPECT_EQ(copies.request("key", {1}, 11)->first_call, 11);
}

}  // namespace
}  // namespace meshloom::runtime
