#include "passes/pass.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "core/suggest.h"
#include "relax_like/signature.h"
#include "relax_like/text/printer.h"
#include "relax_like/verifier.h"

namespace meshloom {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, PassPtr> passes;
  std::set<std::string> built_in;
};

// Never destroyed: a pass may hold a callback into a language that has shut down by then.
Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

void check_needs(const Pass& pass, const Module& module) {
  for (const std::string& stage : pass.needs) {
    const bool waived = module.meshes.empty() && std::ranges::count(kShardingStages, stage) > 0;
    if (!waived && !module.has_run(stage)) fail("{} needs {} to have run first", pass.name, stage);
  }
}

void dump(const std::string& name, const Module& module) {
  const char* folder = std::getenv("MESHLOOM_DUMP_DIR");
  if (folder == nullptr || *folder == '\0') return;
  static std::atomic<int> count = 0;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const auto path = std::filesystem::path(folder) / fmt::format("{:03}-{}.loom", count++, name);
  if (!(std::ofstream(path) << print(module))) fail("cannot write {}", path.string());
}

}  // namespace

PassPtr register_pass(Pass pass) {
  PassPtr shared = std::make_shared<const Pass>(std::move(pass));
  PassPtr replaced;  // released after the lock, since that may call back into the registry
  const std::scoped_lock lock(registry().mutex);
  if (registry().built_in.contains(shared->name)) {
    fail("{} is a built-in pass; choose another name", shared->name);
  }
  replaced = std::exchange(registry().passes[shared->name], shared);
  return shared;
}

RegisterPass::RegisterPass(Pass pass) {
  registry().built_in.insert(register_pass(std::move(pass))->name);
}

PassPtr pass_named(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().passes.find(name);
  if (found != registry().passes.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, pass] : registry().passes) names.push_back(known);
  fail("there is no pass named {}{}", name, suggestion(name, names));
}

std::vector<PassPtr> all_passes() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<PassPtr> passes;
  for (const auto& [name, pass] : registry().passes) passes.push_back(pass);
  return passes;
}

Module run_pass(const Pass& pass, const Module& module, const PassContext& context) {
  if (pass.is_stage && module.has_run(pass.name)) return module;
  check_needs(pass, module);
  Module input = module;
  input.requirements = requirements_of(module);
  Module output;
  try {
    output = pass.run(input, context);
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("{}, in the pass {}", error.what(), pass.name));
  }
  if (pass.is_stage) output.stages.push_back(pass.name);
  try {
    verify(output);
  } catch (const Error& error) {
    fail("{} (in the module that the pass {} returned)", error.what(), pass.name);
  }
  dump(pass.name, output);
  return output;
}

PassPtr sequential(std::vector<PassPtr> passes) {
  return std::make_shared<const Pass>(
      Pass{.name = "Sequential",
           .summary = "Runs passes one after another.",
           .run = [passes = std::move(passes)](Module module, const PassContext& context) {
             for (const PassPtr& pass : passes) module = run_pass(*pass, module, context);
             return module;
           }});
}

std::function<Module(const Module&, const PassContext&)> for_each_function(
    FunctionTransform transform) {
  return [transform = std::move(transform)](const Module& module, const PassContext& context) {
    Module result = module;
    for (FunctionPtr& function : result.functions) function = transform(*function, module, context);
    return result;
  };
}

}  // namespace meshloom
