// The pass manager. A pass is a function from module to module, registered by name.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "passes/options.h"
#include "relax_like/ir.h"
#include "tir/target.h"

namespace meshloom {

inline constexpr std::array kShardingStages = {"PropagateSharding", "LowerGlobalViewToLocalView",
                                               "LegalizeRedistribute", "LowerDistIR"};

struct Pass;
using PassPtr = std::shared_ptr<const Pass>;

// Watches each pass that runs, but for sequences. Either hook may be empty.
struct Instrument {
  std::function<void(const Pass&, const Module& input)> before;
  std::function<void(const Pass&, const Module& input, const Module& output, double seconds)> after;
};

struct PassContext {
  tir::Target target = tir::Target::host();
  std::map<std::string, Options> settings;  // by pass; they yield to those set on the pass itself
  std::vector<std::string> disabled;
  std::vector<Instrument> instruments;
  Options options;  // all those of the pass that is running

  template <typename T>
  const T& option(const std::string& name) const {
    return std::get<T>(options.at(name));
  }
};

struct Pass {
  std::string name;
  std::string summary;  // one sentence for users
  // The stages that must have run. Sharding stages are not asked of a module with no mesh.
  std::vector<std::string> needs;
  // A stage is recorded in the module, and does nothing when it is run again.
  bool is_stage = false;
  std::vector<OptionSpec> options;
  std::function<Module(const Module&, const PassContext&)> run;  // empty for a sequence

  // What one use of a pass adds to its definition; see passes/pipeline.h.
  Options settings;
  std::vector<PassPtr> steps;      // of a sequence
  std::vector<std::string> until;  // stages after which it is skipped
  std::string stands_for;          // the stage that it replaces

  const std::string& stage() const { return is_stage ? name : stands_for; }  // may be empty
};

// Replaces a pass of the same name, unless that is built in. Safe from several threads, like the
// lookups.
PassPtr register_pass(Pass pass);
PassPtr pass_named(const std::string& name);  // throws an Error that suggests a near name
std::vector<PassPtr> all_passes();            // by name

struct RegisterPass {
  explicit RegisterPass(Pass pass);  // as built in
};

// Checks what the pass needs, runs it between the instruments and verifies its output. If
// MESHLOOM_DUMP_DIR names a folder, the output is also written there.
Module run_pass(const Pass& pass, const Module& module, const PassContext& context);

// A pass, not registered, that runs each of `passes` with run_pass. It takes over the steps of the
// sequences among them.
PassPtr sequential(const std::vector<PassPtr>& passes);

// The body of a pass that treats each function alone.
using FunctionTransform =
    std::function<FunctionPtr(const Function&, const Module&, const PassContext&)>;
std::function<Module(const Module&, const PassContext&)> for_each_function(
    FunctionTransform transform);

}  // namespace meshloom
