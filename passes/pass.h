// The pass manager. A pass is a function from module to module, registered by name.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "relax_like/ir.h"
#include "tir/target.h"

namespace meshloom {

inline constexpr std::array kShardingStages = {"PropagateSharding", "LowerGlobalViewToLocalView",
                                               "LegalizeRedistribute", "LowerDistIR"};

struct PassContext {
  tir::Target target = tir::Target::host();
};

struct Pass {
  std::string name;
  std::string summary;  // one sentence for users
  // The stages that must have run. Sharding stages are not asked of a module with no mesh.
  std::vector<std::string> needs;
  // A stage is recorded in the module, and does nothing when it is run again.
  bool is_stage = false;
  std::function<Module(const Module&, const PassContext&)> run;
};

using PassPtr = std::shared_ptr<const Pass>;

// Replaces a pass of the same name, unless that is built in. Safe from several threads, like the
// lookups.
PassPtr register_pass(Pass pass);
PassPtr pass_named(const std::string& name);  // throws an Error that suggests a near name
std::vector<PassPtr> all_passes();            // by name

struct RegisterPass {
  explicit RegisterPass(Pass pass);  // as built in
};

// Checks what the pass needs, runs it and verifies its output. If MESHLOOM_DUMP_DIR names a folder,
// the output is also written there.
Module run_pass(const Pass& pass, const Module& module, const PassContext& context);

// A pass, not registered, that runs each of `passes` with run_pass.
PassPtr sequential(std::vector<PassPtr> passes);

// The body of a pass that treats each function alone.
using FunctionTransform =
    std::function<FunctionPtr(const Function&, const Module&, const PassContext&)>;
std::function<Module(const Module&, const PassContext&)> for_each_function(
    FunctionTransform transform);

}  // namespace meshloom
