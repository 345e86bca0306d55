#include "runtime/communicator.h"

#include <random>

#include "runtime/collective.h"
#include "runtime/thread_pool.h"
#include "support.h"

namespace meshloom::runtime {
namespace {

using Kind = Collective::Kind;
using Values = std::vector<float>;

constexpr Seconds kPatient{60};

const std::byte* bytes_of(const Values& v) { return reinterpret_cast<const std::byte*>(v.data()); }
std::byte* bytes_of(Values& v) { return reinterpret_cast<std::byte*>(v.data()); }

// What the member at `self` gets from a group's `inputs`, by plain loops.
Values expected_output(const Collective& collective, const std::vector<Values>& inputs,
                       int64_t self) {
  const int64_t chunk = std::ssize(inputs[0]) / std::ssize(inputs);
  const auto own_chunk = [&](const Values& all) {
    return Values(all.begin() + self * chunk, all.begin() + (self + 1) * chunk);
  };
  Values sum(inputs[0].size());
  Values joined;
  for (const Values& input : inputs) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += input[i];
    const Values part = collective.kind == Kind::AllToAll ? own_chunk(input) : input;
    joined.insert(joined.end(), part.begin(), part.end());
  }
  if (collective.kind == Kind::AllReduce) return sum;
  if (collective.kind == Kind::ReduceScatter) return own_chunk(sum);
  if (collective.kind != Kind::Permute) return joined;
  for (const auto& [source, target] : collective.pairs) {
    if (target == self) return inputs[source];
  }
  return Values(sum.size());
}

struct Case {
  Collective collective;
  std::vector<Values> inputs;  // by rank
  std::vector<Values> outputs;
};

std::vector<Case> make_cases(int devices, const std::vector<DeviceAxes>& groupings) {
  std::mt19937 random(devices);
  std::normal_distribution<float> normal;
  std::vector<Case> cases;
  for (const int64_t chunk : {0, 1, 37, 2500}) {
    for (int kind = 0; kind <= static_cast<int>(Kind::Permute); ++kind) {
      for (const DeviceAxes& axes : groupings) {
        Case& added = cases.emplace_back(Case{{static_cast<Kind>(kind), axes, DType::F32}});
        for (int64_t i = 1; i < size_of(axes); ++i) added.collective.pairs.emplace_back(i - 1, i);
        const int64_t elements = chunk * size_of(axes);
        added.inputs.assign(devices, Values(elements));
        added.outputs.assign(devices, Values(output_size(added.collective, elements), -1));
        for (Values& input : added.inputs)
          std::ranges::generate(input, [&] { return normal(random); });
      }
    }
  }
  return cases;
}

// All cases run back to back, so that one group may race ahead of another.
void expect_plain_results(int devices, const std::vector<DeviceAxes>& groupings) {
  std::vector<Case> cases = make_cases(devices, groupings);
  const Occupancy occupancy = devices <= 2 ? Occupancy::CoreEach : Occupancy::Oversubscribed;
  Communicator communicator(devices, occupancy, kPatient);
  ThreadPool(devices, occupancy).on_each_thread([&](int rank) {
    for (Case& c : cases) {
      Values input = c.inputs[rank];  // freed at once: the others must have finished with it
      communicator.run(rank, c.collective, std::ssize(input), bytes_of(input),
                       bytes_of(c.outputs[rank]));
    }
  });
  for (const auto& [collective, inputs, outputs] : cases) {
    for (int rank = 0; rank < devices; ++rank) {
      std::vector<Values> group;
      for (const int64_t peer : group_of(collective.axes, rank)) group.push_back(inputs[peer]);
      ASSERT_EQ(outputs[rank],
                expected_output(collective, group, coordinate(collective.axes, rank)))
          << name_of(collective.kind) << " of " << inputs[0].size() << " on rank " << rank;
    }
  }
}

TEST(Communicator, MatchesPlainLoopsOnOneToEightDevices) {
  for (int devices = 1; devices <= 8; ++devices)
    expect_plain_results(devices, {{DeviceAxis{1, devices}}});
}

TEST(Communicator, MatchesPlainLoopsInSubGroups) {
  const DeviceAxis x{4, 2};
  const DeviceAxis y{2, 2};
  const DeviceAxis z{1, 2};
  expect_plain_results(8, {{x}, {z}, {z, x}, {y}, {}, {y, z, x}});
}

TEST(Communicator, CountsBytesByTheRingModel) {
  const std::vector<std::pair<Kind, int64_t>> sent_of_48_bytes = {{Kind::AllReduce, 72},
                                                                  {Kind::AllGather, 144},
                                                                  {Kind::ReduceScatter, 36},
                                                                  {Kind::AllToAll, 36},
                                                                  {Kind::Permute, 48}};
  for (const auto& [kind, sent] : sent_of_48_bytes) {
    const Collective collective{kind, {DeviceAxis{1, 4}}, DType::F32};
    Communicator communicator(4, Occupancy::Oversubscribed, kPatient);
    ThreadPool(4, Occupancy::Oversubscribed).on_each_thread([&](int rank) {
      Values output(48);
      communicator.run(rank, collective, 12, bytes_of(Values(12)), bytes_of(output));
    });
    EXPECT_EQ(communicator.bytes_per_device(), sent) << name_of(kind);
  }
}

std::string all_reduce_alone(Communicator& communicator) {
  Values output(1);
  const Collective collective{Kind::AllReduce, {DeviceAxis{1, 2}}, DType::F32};
  return error_of(
      [&] { communicator.run(0, collective, 1, bytes_of(Values(1)), bytes_of(output)); });
}

TEST(Communicator, GivesUpOnARankThatNeverArrives) {
  Communicator communicator(2, Occupancy::CoreEach, Seconds(0.01));
  EXPECT_THAT(all_reduce_alone(communicator),
              testing::StartsWith("rank 1 did not arrive within 0.01 s"));
}

TEST(Communicator, AnAbortWakesAWaitingRank) {
  Communicator communicator(2, Occupancy::CoreEach, kPatient);
  std::thread other([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    communicator.abort("first");
    communicator.abort("second");
  });
  EXPECT_EQ(all_reduce_alone(communicator), "another rank failed");
  other.join();
  EXPECT_EQ(communicator.abort_reason(), "first");
}

}  // namespace
}  // namespace meshloom::runtime
