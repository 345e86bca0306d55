#include "relax_like/shard_params.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/suggest.h"
#include "relax_like/verifier.h"

namespace meshloom {
namespace {

bool matches(const std::string& pattern, const std::string& name, size_t position) {
  return pattern == name || pattern == fmt::format("arg{}", position) ||
         fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

[[noreturn]] void fail_unmatched(const std::string& pattern, std::vector<std::string> names) {
  constexpr size_t kShown = 8;
  const std::string near = suggestion(pattern, names);
  if (names.size() > kShown) {
    names.resize(kShown);
    names.emplace_back("...");
  }
  fail("the pattern {} matches none of the parameters [{}]{}", pattern, join(names), near);
}

}  // namespace

Module shard_params(Module module, const std::vector<ShardingRule>& rules) {
  if (!module.stages.empty()) {
    fail("shardings must be given before lowering, but {} has run", module.stages[0]);
  }
  const Function& entry = module.entry();
  std::vector<std::string> names;
  for (const Param& param : entry.params) names.push_back(entry.values[param.value].name);

  Function annotated = entry;
  std::vector<bool> settled(names.size());
  for (const ShardingRule& rule : rules) {
    bool used = false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!matches(rule.pattern, names[i], i)) continue;
      used = true;
      if (settled[i]) continue;
      settled[i] = true;
      Type& type = annotated.values[entry.params[i].value].type;
      try {
        type.sharding = rule.sharding(type);
      } catch (const Error& error) {
        fail("{} matches %{}: {}: {}", rule.pattern, names[i], type.plain(), error.what());
      }
    }
    if (!used) fail_unmatched(rule.pattern, names);
  }
  *std::ranges::find(module.functions, &entry, &FunctionPtr::get) =
      std::make_shared<const Function>(std::move(annotated));
  verify(module);
  return module;
}

}  // namespace meshloom
