#include "runtime/layout.h"

#include "runtime/sharded_tensor.h"
#include "support.h"

namespace meshloom::runtime {
namespace {

using testing::ElementsAre;

// A 2 by 3 mesh.
constexpr DeviceAxis kX{3, 2};
constexpr DeviceAxis kY{1, 3};

std::vector<double> shard_values(const ShardedTensor& tensor, int64_t rank) {
  const Extents shape = tensor.layout().shard_shape(tensor.shape());
  return values_of({tensor.dtype(), shape, tensor.shard(rank)});
}

TEST(DeviceAxes, GroupsAreInOrderOfCoordinate) {
  EXPECT_THAT(group_of({kX}, 4), ElementsAre(1, 4));
  EXPECT_THAT(group_of({kY}, 4), ElementsAre(3, 4, 5));
  EXPECT_THAT(group_of({kY, kX}, 4), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(group_of({}, 4), ElementsAre(4));
  EXPECT_EQ(coordinate({kY, kX}, 4), 3);
}

TEST(Layout, UnevenShardsArePaddedWithZeros) {
  const auto tensor = shard_on_host(ramp({3, 4}), {6, {{kX}, {kY}}});
  EXPECT_EQ(tensor->shard_bytes(), 16);
  EXPECT_THAT(shard_values(*tensor, 1), ElementsAre(3, 4, 7, 8));
  EXPECT_THAT(shard_values(*tensor, 2), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(shard_values(*tensor, 3), ElementsAre(9, 10, 0, 0));
}

TEST(Layout, GatherUndoesEverySharding) {
  const std::vector<std::vector<DeviceAxes>> splits = {
      {{}, {}, {}},     {{kX}, {}, {}},   {{}, {kY}, {}},    {{}, {}, {kY, kX}},
      {{kY}, {}, {kX}}, {{kX}, {kY}, {}}, {{kX, kY}, {}, {}}};
  for (const Extents& shape : {Extents{6, 6, 6}, {5, 7, 4}, {1, 2, 1}, {2, 9, 3}, {4, 0, 3}}) {
    for (const auto& dims : splits) {
      EXPECT_EQ(shard_on_host(ramp(shape), {6, dims})->gather(), ramp(shape)) << join(shape);
    }
  }
  EXPECT_EQ(shard_on_host(ramp({}), {6, {}})->gather(), ramp({}));
}

TEST(Layout, OnlyUnpaddedRunsAreContiguous) {
  const Layout rows{6, {{kX}, {}}};
  EXPECT_EQ(rows.contiguous_start({3, 5}, 0), 0);
  EXPECT_EQ(rows.contiguous_start({3, 5}, 3), std::nullopt);
  EXPECT_EQ(rows.contiguous_start({4, 5}, 3), 10);
  const Layout both{6, {{kX}, {kY}}};
  EXPECT_EQ(both.contiguous_start({2, 6}, 4), 8);
  EXPECT_EQ(both.contiguous_start({4, 6}, 4), std::nullopt);
}

TEST(Layout, SpellingDoesNotChangeTheBlocks) {
  const Layout two_axes{6, {{kX, kY}}};
  EXPECT_TRUE(two_axes.same_blocks({6, {DeviceAxes{DeviceAxis{1, 6}}}}));
  EXPECT_FALSE(two_axes.same_blocks({6, {{kY, kX}}}));
  EXPECT_FALSE(two_axes.same_blocks({12, {{kX, kY}}}));
}

TEST(ShardedTensor, ReplicasShareMemoryButNotWithTheSource) {
  const Tensor source = ramp({4});
  const auto tensor = shard_on_host(source, {6, {DeviceAxes{kX}}});
  EXPECT_EQ(tensor->shard(3), tensor->shard(5));
  EXPECT_NE(tensor->shard(0), tensor->shard(3));
  source.set(0, Scalar::from_int(DType::F32, 99));
  tensor->gather().set(1, Scalar::from_int(DType::F32, 99));
  EXPECT_EQ(tensor->gather(), ramp({4}));
}

}  // namespace
}  // namespace meshloom::runtime
