// A platform whose kernels are C++ lambdas, and which counts what it is asked to do.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/cpu_platform.h"
#include "runtime/program.h"

namespace meshloom::runtime {

inline float* floats(const KernelCall& call, int buffer) {
  return reinterpret_cast<float*>(call.buffers[buffer]);
}

class FakePlatform final : public Platform {
 public:
  using Kernel = std::function<void(const KernelCall&)>;

  explicit FakePlatform(bool host = true) : host_(host) {
    kernels["double"] = [](const KernelCall& call) {
      for (int64_t i = 0; i < call.tasks; ++i) floats(call, 1)[i] = 2 * floats(call, 0)[i];
    };
    kernels["add"] = [](const KernelCall& call) {
      for (int64_t i = 0; i < call.tasks; ++i) {
        floats(call, 2)[i] = floats(call, 0)[i] + floats(call, 1)[i];
      }
    };
  }

  bool is_host() const override { return host_; }
  int64_t footprint(int64_t bytes) const override { return round_up(bytes, kAlignment); }

  Memory allocate(int64_t rank, int64_t bytes) override {
    const Memory block = cpu_platform()->allocate(rank, bytes);
    ++allocations;
    *live_bytes += bytes;
    return {block.get(), [block, bytes, live = live_bytes](std::byte*) { *live -= bytes; }};
  }
  void upload(int64_t rank, std::byte* to, const std::byte* from, int64_t bytes) override {
    copy(rank, to, from, bytes);
  }
  void download(int64_t rank, std::byte* to, const std::byte* from, int64_t bytes) override {
    copy(rank, to, from, bytes);
  }
  void copy(int64_t rank, std::byte* to, const std::byte* from, int64_t bytes) override {
    cpu_platform()->copy(rank, to, from, bytes);
  }
  void clear(int64_t rank, std::byte* to, int64_t bytes) override {
    cpu_platform()->clear(rank, to, bytes);
  }
  void synchronize(int64_t /*rank*/) override {}

  std::unique_ptr<Kernels> load(const Program& program, DeviceRange /*local*/) override {
    return std::make_unique<Lambdas>(*this, program.entries);
  }

  std::map<std::string, Kernel> kernels;
  std::atomic<int> launches = 0;
  std::atomic<int> allocations = 0;
  std::shared_ptr<std::atomic<int64_t>> live_bytes = std::make_shared<std::atomic<int64_t>>(0);

 private:
  class Lambdas final : public Kernels {
   public:
    Lambdas(FakePlatform& platform, std::vector<Entry> entries)
        : platform_(platform), entries_(std::move(entries)) {}

    void launch(const KernelCall& call, ThreadPool& /*cores*/) override {
      ++platform_.launches;
      platform_.kernels.at(entries_[call.entry].name)(call);
    }

   private:
    FakePlatform& platform_;
    std::vector<Entry> entries_;
  };

  bool host_;
};

}  // namespace meshloom::runtime
