#include "runtime/device_run.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <string>
#include <vector>

#include "core/format.h"
#include "core/overloaded.h"
#include "runtime/collective.h"
#include "runtime/extern_call.h"

namespace meshloom::runtime {
namespace {

class Device {
 public:
  explicit Device(const DeviceRun& run) : run_(run) {}

  size_t position() const { return position_; }

  void run() {
    const std::vector<Instruction>& instructions = run_.program.instructions;
    const std::vector<Plan::Step>& steps = run_.plan.steps[run_.rank];
    for (; position_ < instructions.size() && !run_.communicator.aborted(); position_ = next_) {
      next_ = position_ + 1;
      const Plan::Step& step = steps[position_];
      if (step.size <= 0 || run_.frame.skips(run_.rank, position_)) continue;
      std::visit([&](const auto& kind) { execute(kind, step); }, instructions[position_]);
    }
  }

 private:
  void execute(const Launch& launch, const Plan::Step& step) {
    buffers_.clear();
    for (const BufferId id : launch.buffers) buffers_.push_back(address(id));
    run_.kernels.launch(
        {run_.rank, launch.entry, buffers_, step.buffer_bytes, step.scalars, step.size},
        run_.cores);
    if (launch.packing) run_.frame.note_packed(run_.rank, position_);
  }

  void execute(const Collective& collective, const Plan::Step& step) const {
    std::byte* input = address(collective.input);
    std::byte* output = address(collective.output);
    if (run_.platform.is_host()) {
      return run_.communicator.run(run_.rank, collective, step.size, input, output);
    }
    const int64_t input_bytes = step.size * byte_width(collective.dtype);
    const int64_t output_bytes = output_size(collective, input_bytes);
    std::byte* host_input = run_.staging.reserve(input_bytes + kAlignment + output_bytes);
    std::byte* host_output = host_input + round_up(input_bytes, kAlignment);
    run_.platform.download(run_.rank, host_input, input, input_bytes);
    run_.communicator.run(run_.rank, collective, step.size, host_input, host_output);
    run_.platform.upload(run_.rank, output, host_output, output_bytes);
  }

  void execute(const Copy& copy, const Plan::Step& step) const {
    run_.platform.copy(run_.rank, address(copy.to), address(copy.from), step.size);
  }

  void execute(const Extern& call, const Plan::Step& step) const {
    auto shape = step.shapes.begin();
    std::vector<Tensor> inputs;
    for (const Extern::Operand& input : call.inputs) {
      const Tensor& host = inputs.emplace_back(input.dtype, *shape++);
      if (host.size() == 0) continue;
      run_.platform.download(run_.rank, host.data(), address(input.buffer), host.bytes());
    }
    std::vector<Tensor> outputs;
    for (const Extern::Operand& output : call.outputs) outputs.emplace_back(output.dtype, *shape++);
    call_extern(call.function, inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& host = outputs[i];
      if (host.size() == 0) continue;
      run_.platform.upload(run_.rank, address(call.outputs[i].buffer), host.data(), host.bytes());
    }
  }

  void execute(const Jump& jump, const Plan::Step& /*step*/) { next_ = jump.target; }

  void execute(const Branch& branch, const Plan::Step& /*step*/) {
    std::array<std::byte, sizeof(uint64_t)> bytes{};
    run_.platform.download(run_.rank, bytes.data(), address(branch.selector),
                           byte_width(branch.dtype));
    const uint64_t index = Scalar::load(branch.dtype, bytes.data()).to_int();
    next_ = branch.targets[std::min<uint64_t>(index, branch.targets.size() - 1)];
  }

  void execute(const Count& count, const Plan::Step& step) {
    int64_t& trips = trips_[position_];
    if (trips++ < step.scalars[0]) return;
    trips = 0;
    next_ = count.exit;
  }

  std::byte* address(BufferId buffer) const { return run_.frame.address(run_.rank, buffer); }

  const DeviceRun& run_;
  std::vector<std::byte*> buffers_;  // reused by every launch
  size_t position_ = 0;
  size_t next_ = 0;
  std::map<size_t, int64_t> trips_;  // so far, of each Count
};

std::string describe(const Program& program, const Instruction& instruction) {
  return std::visit(
      Overloaded{
          [&](const Launch& launch) { return "kernel " + program.entries[launch.entry].name; },
          [](const Collective& collective) {
            return fmt::format("{}{}{}", name_of(collective.kind),
                               collective.source.empty() ? "" : " at ", collective.source);
          },
          [](const Copy& /*copy*/) { return std::string("a copy"); },
          [](const Extern& call) { return "the function " + call.function; },
          [](const auto& /*control*/) { return std::string("a loop or a branch"); },
      },
      instruction);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only if there is no memory left to report a failure
std::exception_ptr run_device(const DeviceRun& run) noexcept {
  std::exception_ptr foreign;
  Device device(run);
  try {
    device.run();
  } catch (const std::exception& error) {
    run.communicator.abort(fmt::format(
        "rank {} failed in {}: {}", run.rank,
        describe(run.program, run.program.instructions[device.position()]), error.what()));
    if (is_foreign(error)) foreign = std::current_exception();
  }
  try {
    run.platform.synchronize(run.rank);
  } catch (const std::exception& error) {
    run.communicator.abort(fmt::format("rank {} failed: {}", run.rank, error.what()));
  }
  return foreign;
}

}  // namespace meshloom::runtime
