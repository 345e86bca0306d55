#include "passes/pipeline.h"

#include <algorithm>

#include "core/suggest.h"

namespace meshloom {
namespace {

PassPtr share(Pass pass) { return std::make_shared<const Pass>(std::move(pass)); }

PassPtr until(const std::string& name, std::vector<std::string> stages) {
  Pass pass = *pass_named(name);
  pass.until = std::move(stages);
  return share(std::move(pass));
}

// The steps of a pipeline, and the position of the first that has a given name.
struct Place {
  Place(const PassPtr& pipeline, const std::string& name) : steps(sequential({pipeline})->steps) {
    std::vector<std::string> names;
    for (const PassPtr& step : steps) names.push_back(step->name);
    first = std::ranges::find(names, name) - names.begin();
    if (first == std::ssize(names)) {
      fail("the pipeline has no pass named {}{}", name, suggestion(name, names));
    }
  }

  PassPtr insert(int64_t offset, const PassPtr& pass) {
    steps.insert(steps.begin() + first + offset, pass);
    return sequential(steps);
  }

  std::vector<PassPtr> steps;
  int64_t first;
};

PassPtr stand_in(Pass pass, const Pass& replaced) {
  pass.stands_for = replaced.stage();
  pass.until = replaced.until;
  pass.needs.insert(pass.needs.end(), replaced.needs.begin(), replaced.needs.end());
  return share(std::move(pass));
}

// Makes sure of what the emitters take on trust, and a user's pipeline may have left out or undone.
Pass safeguard() {
  Pass pass{.name = "compile",
            .steps = {pass_named("VerifyDistribution"), pass_named("PlanMemory")}};
  const PassPtr usual = default_pipeline();
  for (const PassPtr& step : usual->steps) {
    if (step->is_stage) pass.needs.push_back(step->name);
  }
  return pass;
}

}  // namespace

PassPtr default_pipeline() {
  return sequential({
      until("Canonicalize", {"PropagateSharding", "FuseOps"}),
      pass_named("PropagateSharding"),
      pass_named("LowerGlobalViewToLocalView"),
      pass_named("LegalizeRedistribute"),
      pass_named("LowerDistIR"),
      // The partitioner leaves views of views, and equal masks.
      until("Canonicalize", {"FuseOps"}),
      pass_named("CombineCollectives"),
      // After the last pass that changes which collectives there are, or their order.
      pass_named("MatchCollectives"),
      pass_named("LegalizeReductions"),
      until("StreamReductions", {"FuseOps"}),
      pass_named("FuseOps"),
      pass_named("EmitKernels"),
      pass_named("OverlapCollectives"),
      pass_named("FallbackDistribute"),
      // No stage, so a module lowered for another target is refused.
      pass_named("VerifyDistribution"),
      pass_named("LowerTIR"),
      pass_named("PlanMemory"),
  });
}

Module lower(const Module& module, const PassPtr& pipeline, const PassContext& context) {
  Module lowered = run_pass(pipeline ? *pipeline : *default_pipeline(), module, context);
  if (pipeline == nullptr && context.disabled.empty()) return lowered;
  return run_pass(safeguard(), lowered, {context.target});
}

PassPtr configure(const Pass& pass, const Options& options) {
  Pass configured = pass;
  configured.settings = check_options(pass.name, pass.options, options);
  configured.settings.insert(pass.settings.begin(), pass.settings.end());
  return share(std::move(configured));
}

PassPtr insert_before(const PassPtr& pipeline, const std::string& name, const PassPtr& pass) {
  return Place(pipeline, name).insert(0, pass);
}

PassPtr insert_after(const PassPtr& pipeline, const std::string& name, const PassPtr& pass) {
  return Place(pipeline, name).insert(1, pass);
}

PassPtr replace_steps(const PassPtr& pipeline, const std::string& name, const PassPtr& pass) {
  std::vector<PassPtr> steps = Place(pipeline, name).steps;
  for (PassPtr& step : steps) {
    if (step->name == name) step = stand_in(*pass, *step);
  }
  return sequential(steps);
}

PassPtr drop_steps(const PassPtr& pipeline, const std::string& name) {
  std::vector<PassPtr> steps = Place(pipeline, name).steps;
  std::erase_if(steps, [&](const PassPtr& step) { return step->name == name; });
  return sequential(steps);
}

}  // namespace meshloom
