#include "relax_like/ffi.h"

#include "core/ffi_registry.h"
#include "passes/pass.h"

namespace meshloom {

template <>
inline constexpr const char* ffi::kTypeName<PassPtr> = "Pass";

namespace {

ffi::Value list_passes() {
  ffi::List list;
  for (const PassPtr& pass : all_passes()) list.emplace_back(ffi::List{pass->name, pass->summary});
  return list;
}

ffi::Value get(const std::string& name) { return ffi::Value::object(pass_named(name)); }

ffi::Value register_callback(const std::string& name, const std::string& summary,
                             const ffi::Function& callback) {
  const auto run = [name, callback](const Module& module, const PassContext&) {
    const ffi::Value result = callback(ffi::List{ffi::Value::object(module)});
    const auto* output = result.get_if<Module>();
    if (output == nullptr) fail("the pass {} did not return a module", name);
    return *output;
  };
  return ffi::Value::object(register_pass({.name = name, .summary = summary, .run = run}));
}

ffi::Value chain(const std::vector<PassPtr>& passes) {
  return ffi::Value::object(sequential(passes));
}

ffi::Value run(const PassPtr& pass, const Module& module) {
  return ffi::Value::object(run_pass(*pass, module, {}));
}

const ffi::Register kFunctions[] = {
    {"passes.list", list_passes}, {"passes.get", get}, {"passes.register", register_callback},
    {"passes.sequential", chain}, {"passes.run", run},
};

}  // namespace
}  // namespace meshloom
