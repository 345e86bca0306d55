#include "runtime/executor.h"

#include <atomic>
#include <map>
#include <utility>

#include "core/error.h"
#include "runtime/arguments.h"
#include "runtime/crew.h"
#include "runtime/device_run.h"
#include "runtime/extern_call.h"
#include "runtime/locks.h"
#include "runtime/report.h"
#include "runtime/settings.h"
#include "runtime/sharded_tensor.h"

namespace meshloom::runtime {
namespace {

// A decoding loop may never repeat a shape, and making a plan costs far less than running it.
constexpr size_t kMaxPlans = 128;

// Equal only for equal types.
std::vector<int64_t> flatten_types(const std::vector<Argument>& arguments) {
  std::vector<int64_t> flat;
  const auto append = [&](const auto& tensor) {
    flat.push_back(-1 - static_cast<int64_t>(tensor.dtype()));  // negative, unlike any size
    flat.insert(flat.end(), tensor.shape().begin(), tensor.shape().end());
  };
  for (const Argument& argument : arguments) {
    if (const ShardedTensor* placed = as_placed(argument)) {
      append(*placed);
    } else {
      append(std::get<Tensor>(argument));
    }
  }
  return flat;
}

class Executor final : public Executable {
 public:
  Executor(Program program, std::shared_ptr<Platform> platform)
      : program_(std::move(program)),
        platform_(std::move(platform)),
        timeout_(collective_timeout()) {}

  const Signature& signature() const override { return program_.signature; }

  ShardedTensorPtr place(int index, const Argument& argument) override {
    signature().check(index, type_of(argument));
    const TensorSpec& param = signature().params[index];
    const ShardedTensor* resident = as_resident(argument, param, *platform_);
    if (resident != nullptr && !resident->consumed()) return std::get<ShardedTensorPtr>(argument);

    const Tensor global = on_host(argument);
    const auto allocate = [&](int64_t rank, int64_t n) { return platform_->allocate(rank, n); };
    const Sharing sharing = param.donated ? Sharing::Nothing : Sharing::Replicas;
    return std::make_shared<ShardedTensor>(
        platform_, global.dtype(), global.shape(), param.layout,
        make_shards(global, param.layout, *platform_, sharing, allocate));
  }

  std::vector<ShardedTensorPtr> call(const std::vector<Argument>& arguments) override {
    refuse_inside_extern();
    const std::lock_guard lock(call_mutex());
    const Plan& plan = plan_for(arguments);
    check_donations(signature(), arguments);
    if (kernels_ == nullptr) prepare_devices();
    Crew& crew = Crew::of(signature().devices);
    Frame frame(program_, plan, platform_, workspaces_, arguments);
    // Not earlier: a call that fails before it runs consumes nothing.
    consume_donations(signature(), arguments);
    run(plan, frame, crew);
    return frame.finish();
  }

  std::string report() const override { return report_of(program_, *platform_); }

  std::string counters() const override {
    return fmt::format(R"({{"bytes_per_device":{}}})", bytes_per_device_.load());
  }

 private:
  const Plan& plan_for(const std::vector<Argument>& arguments) {
    std::vector<int64_t> types = flatten_types(arguments);
    const auto found = plans_.find(types);
    if (found != plans_.end()) return found->second;
    Plan plan = make_plan(program_, signature().bind(types_of(arguments)), *platform_);
    if (plans_.size() == kMaxPlans) plans_.clear();
    return plans_.emplace(std::move(types), std::move(plan)).first->second;
  }

  void prepare_devices() {
    workspaces_.clear();
    for (int64_t rank = 0; rank < signature().devices; ++rank) {
      workspaces_.emplace_back(*platform_, rank, program_.constants);
    }
    kernels_ = platform_->load(program_);
  }

  void run(const Plan& plan, Frame& frame, Crew& crew) {
    Communicator communicator(signature().devices, crew.occupancy(), timeout_);
    std::vector<std::exception_ptr> foreign(signature().devices);
    crew.devices().on_each_thread([&](int rank) {
      foreign[rank] = run_device({rank, program_, plan, frame, *platform_, *kernels_, communicator,
                                  crew.cores(rank), workspaces_[rank].staging});
    });
    bytes_per_device_ = communicator.bytes_per_device();
    for (const std::exception_ptr& error : foreign) {
      if (error) std::rethrow_exception(error);
    }
    if (communicator.aborted()) throw Error(communicator.abort_reason());
  }

  const Program program_;
  const std::shared_ptr<Platform> platform_;
  const Seconds timeout_;
  std::atomic<int64_t> bytes_per_device_ = 0;

  // Under the call mutex.
  std::map<std::vector<int64_t>, Plan> plans_;
  std::vector<Workspace> workspaces_;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace

std::shared_ptr<Executable> load(Program program, std::shared_ptr<Platform> platform) {
  for (const BufferId id : program.results) {
    const Buffer& buffer = program.buffers.at(id);
    ensure(
        buffer.kind == Buffer::Kind::Result || (buffer.kind == Buffer::Kind::Parameter &&
                                                program.signature.params.at(buffer.index).donated),
        "a result is fresh memory or a donated parameter");
  }
  return std::make_shared<Executor>(std::move(program), std::move(platform));
}

}  // namespace meshloom::runtime
