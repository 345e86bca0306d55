#include "passes/pipeline.h"

namespace meshloom {

PassPtr remaining_passes(const Module& module) {
  std::vector<PassPtr> passes;
  const auto add = [&](const char* name) { passes.push_back(pass_named(name)); };
  if (module.stages.empty()) add("Canonicalize");
  for (const char* stage : kShardingStages) add(stage);
  if (!module.has_run("FuseOps")) {
    add("Canonicalize");  // the partitioner leaves views of views, and equal masks
    add("FuseOps");
  }
  add("EmitKernels");
  add("FallbackDistribute");
  add("VerifyDistribution");  // no stage, so a module lowered for another target is refused
  add("LowerTIR");
  add("PlanMemory");
  return sequential(std::move(passes));
}

}  // namespace meshloom
