#include "passes/nested_functions.h"

#include <map>

namespace meshloom {
namespace {

struct Mapper {
  Reach reach;
  const std::function<FunctionPtr(const FunctionPtr&)>& transform;
  std::map<FunctionPtr, FunctionPtr> done;

  FunctionPtr map(const FunctionPtr& function) {
    FunctionPtr& result = done[function];
    if (result == nullptr) result = transform(map_within(function));
    return result;
  }

  FunctionPtr map_within(const FunctionPtr& original) {
    Function function = *original;
    bool changed = false;
    const auto set = [&](FunctionPtr& held, FunctionPtr mapped) {
      changed |= held != mapped;
      held = std::move(mapped);
    };
    for (Node& node : function.nodes) {
      for (auto& [name, attr] : node.attrs) {
        if (auto* callee = std::get_if<FunctionPtr>(&attr)) set(*callee, map(*callee));
      }
      for (FunctionPtr& region : node.regions) {
        set(region, reach == Reach::CalleesAndRegions ? map(region) : map_within(region));
      }
    }
    return changed ? std::make_shared<const Function>(std::move(function)) : original;
  }
};

}  // namespace

Module map_functions(Module module, Reach reach,
                     const std::function<FunctionPtr(const FunctionPtr&)>& transform) {
  Mapper mapper{reach, transform};
  for (FunctionPtr& function : module.functions) function = mapper.map(function);
  return module;
}

}  // namespace meshloom
