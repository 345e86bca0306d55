#include "runtime/report.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "core/overloaded.h"
#include "runtime/collective.h"
#include "runtime/plan.h"

namespace meshloom::runtime {
namespace {

using Json = nlohmann::ordered_json;

// How often each instruction runs. A loop with no count is taken once, and so is every branch.
std::vector<int64_t> count_runs(const Program& program, const Plan& plan) {
  std::vector<int64_t> runs(program.instructions.size(), 1);
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto* count = std::get_if<Count>(&program.instructions[i]);
    for (size_t j = i + 1; count != nullptr && j < count->exit; ++j) {
      runs[j] = (SymInt(runs[j]) * plan.steps[0][i].scalars[0]).constant();
    }
  }
  return runs;
}

// On the busiest rank.
int64_t count_launches(const Program& program, const Plan& plan, const std::vector<int64_t>& runs) {
  int64_t most = 0;
  for (const std::vector<Plan::Step>& steps : plan.steps) {
    int64_t launches = 0;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (std::holds_alternative<Launch>(program.instructions[i]) && steps[i].size > 0) {
        launches += runs[i];
      }
    }
    most = std::max(most, launches);
  }
  return most;
}

int64_t parameter_bytes(const Signature& signature, const Bindings& bindings) {
  int64_t bytes = 0;
  for (const TensorSpec& param : signature.params) bytes += shard_bytes(param, bindings);
  return bytes;
}

// What a call holds besides its parameters, all of it from start to end.
int64_t working_bytes(const Program& program, const Plan& plan) {
  int64_t bytes = plan.arena_bytes + plan.packing_arena_bytes;
  for (const Tensor& constant : program.constants) bytes += constant.bytes();
  for (const BufferId id : program.results) {
    if (program.buffers[id].kind == Buffer::Kind::Result) bytes += plan.buffer_bytes[id];
  }
  return bytes;
}

int64_t packed_bytes(const Program& program, const Plan& plan) {
  std::set<std::tuple<int, std::string, std::vector<int64_t>>> copies;
  int64_t bytes = 0;
  for (const auto& [instruction, variant] : plan.packings) {
    const Packing& packing = *std::get<Launch>(program.instructions[instruction]).packing;
    if (copies.emplace(program.buffers[packing.source].index, packing.key, variant).second) {
      bytes += plan.buffer_bytes[packing.packed];
    }
  }
  return bytes;
}

Json describe(const Collective& collective, int64_t elements, int64_t runs) {
  return {{"kind", name_of(collective.kind)},
          {"group_size", group_size(collective)},
          {"operand_bytes", elements * byte_width(collective.dtype)},
          {"count", runs},
          {"source", collective.source},
          {"reason", collective.reason}};
}

}  // namespace

std::string report_of(const Program& program, const Platform& platform) {
  const Bindings bindings = typical_bindings(program.signature.symbols);
  const Plan plan = make_plan(program, bindings, platform);

  const std::vector<int64_t> runs = count_runs(program, plan);
  Json collectives = Json::array();
  double traffic = 0;
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const auto* start = std::get_if<Start>(&program.instructions[i]);
    if (start == nullptr) continue;
    collectives.push_back(describe(start->collective, plan.steps[0][i].size, runs[i]));
    traffic += traffic_of(start->collective, plan.steps[0][i].size) * static_cast<double>(runs[i]);
  }

  const int64_t parameters = parameter_bytes(program.signature, bindings);
  const Json report = {{"devices", program.signature.devices},
                       {"kernels", count_launches(program, plan, runs)},
                       {"matmul_flops_per_device", program.matmul_flops.evaluate(bindings)},
                       {"peak_bytes_per_device", parameters + working_bytes(program, plan)},
                       {"parameter_bytes_per_device", parameters},
                       {"temporary_bytes_per_device", plan.arena_bytes},
                       {"packed_bytes_per_device", packed_bytes(program, plan)},
                       {"bytes_per_device", std::llround(traffic)},
                       {"collectives", collectives}};
  // A file's name need not be UTF-8.
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string profile_of(const Program& program,
                       std::span<const std::chrono::duration<double>> times) {
  const Overloaded name{
      [&](const Launch& launch) { return program.entries[launch.entry].name; },
      [](const Start& start) { return "start " + describe(start.collective); },
      [&](const Wait& wait) {
        return "wait " + describe(std::get<Start>(program.instructions[wait.start]).collective);
      },
      [](const Copy& /*copy*/) { return std::string("copy"); },
      [](const Extern& call) { return call.function; },
      [](const auto& /*control*/) { return std::string("control flow"); },
  };
  Json profile = Json::array();
  for (size_t i = 0; i < times.size(); ++i) {
    if (times[i].count() == 0) continue;
    profile.push_back(Json::array({std::visit(name, program.instructions[i]), times[i].count()}));
  }
  return profile.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace meshloom::runtime
