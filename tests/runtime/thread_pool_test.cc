#include "runtime/thread_pool.h"

#include <latch>

#include "runtime/crew.h"
#include "support.h"

namespace meshloom::runtime {
namespace {

TEST(ThreadPool, DoesEachTaskExactlyOnce) {
  for (const Occupancy occupancy : {Occupancy::CoreEach, Occupancy::Oversubscribed}) {
    ThreadPool pool(4, occupancy);
    for (int64_t tasks = 0; tasks < 300; ++tasks) {
      std::vector<int> done(tasks);
      pool.for_tasks(tasks, [&](int64_t begin, int64_t end, int /*thread*/) {
        for (int64_t i = begin; i < end; ++i) ++done[i];
        std::this_thread::yield();
      });
      ASSERT_EQ(done, std::vector<int>(tasks, 1));
    }
  }
}

TEST(ThreadPool, WakesThreadsThatHaveGoneToSleep) {
  ThreadPool pool(3, Occupancy::CoreEach);
  for (int round = 0; round < 3; ++round) {
    std::vector<int> threads(3);
    std::latch together(3);
    pool.for_tasks(3, [&](int64_t begin, int64_t /*end*/, int thread) {
      threads[begin] = thread;
      together.arrive_and_wait();
    });
    EXPECT_THAT(threads, testing::UnorderedElementsAre(0, 1, 2));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, KeepsEachNumberOnItsOwnThread) {
  ThreadPool pool(5, Occupancy::Oversubscribed);
  const auto identify = [&] {
    std::vector<std::thread::id> ids(5);
    pool.on_each_thread([&](int thread) { ids[thread] = std::this_thread::get_id(); });
    return ids;
  };
  const std::vector<std::thread::id> first = identify();
  EXPECT_EQ(first[0], std::this_thread::get_id());
  for (int round = 0; round < 100; ++round) ASSERT_EQ(identify(), first);
}

TEST(Crew, DevicesShareTheThreads) {
  EXPECT_EQ(Crew(1, 8).cores(0).size(), 8);
  EXPECT_EQ(Crew(3, 8).cores(2).size(), 2);
  EXPECT_EQ(Crew(8, 2).cores(7).size(), 1);
  EXPECT_EQ(Crew(1, 1).occupancy(), Occupancy::CoreEach);
  EXPECT_EQ(Crew(core_count() + 1, 1).occupancy(), Occupancy::Oversubscribed);
}

TEST(Settings, AreChecked) {
  for (const char* bad : {"0", "-2", "two", "2x", "1.5"}) {
    const ScopedVariable threads("MESHLOOM_NUM_THREADS", bad);
    EXPECT_THAT(error_of(thread_count), testing::EndsWith("expected a positive number of threads"));
  }
  const ScopedVariable threads("MESHLOOM_NUM_THREADS", "3");
  EXPECT_EQ(thread_count(), 3);
  const ScopedVariable timeout("MESHLOOM_TIMEOUT", "nan");
  EXPECT_EQ(error_of(collective_timeout),
            "MESHLOOM_TIMEOUT is 'nan'; expected a positive number of seconds");
}

}  // namespace
}  // namespace meshloom::runtime
