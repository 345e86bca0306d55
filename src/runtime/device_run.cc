#include "runtime/device_run.h"

#include <exception>
#include <string>
#include <vector>

#include "core/format.h"
#include "core/overloaded.h"
#include "runtime/collective.h"

namespace meshloom::runtime {
namespace {

class Device {
 public:
  explicit Device(const DeviceRun& run) : run_(run) {}

  void execute(const Launch& launch, const Plan::Step& step) {
    buffers_.clear();
    for (const BufferId id : launch.buffers) buffers_.push_back(address(id));
    run_.kernels.launch(
        {run_.rank, launch.entry, buffers_, step.buffer_bytes, step.scalars, step.size},
        run_.cores);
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

 private:
  std::byte* address(BufferId buffer) const { return run_.frame.address(run_.rank, buffer); }

  const DeviceRun& run_;
  std::vector<std::byte*> buffers_;  // reused by every launch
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
      },
      instruction);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only if there is no memory left to report a failure
void run_device(const DeviceRun& run) noexcept {
  const std::vector<Instruction>& instructions = run.program.instructions;
  const std::vector<Plan::Step>& steps = run.plan.steps[run.rank];
  size_t i = 0;
  try {
    Device device(run);
    for (; i < instructions.size() && !run.communicator.aborted(); ++i) {
      if (steps[i].size <= 0 || run.frame.skips(i)) continue;
      std::visit([&](const auto& kind) { device.execute(kind, steps[i]); }, instructions[i]);
    }
  } catch (const std::exception& error) {
    run.communicator.abort(fmt::format("rank {} failed in {}: {}", run.rank,
                                       describe(run.program, instructions[i]), error.what()));
  }
  try {
    run.platform.synchronize(run.rank);
  } catch (const std::exception& error) {
    run.communicator.abort(fmt::format("rank {} failed: {}", run.rank, error.what()));
  }
}

}  // namespace meshloom::runtime
