#include "passes/distributed/stage.h"

#include <utility>

namespace meshloom::distributed {
namespace {

bool same_devices(const Mesh& a, const Mesh& b) {
  if (a.dims != b.dims) return false;
  const auto id = [](const Mesh& mesh, int64_t i) {
    return mesh.device_ids.empty() ? i : mesh.device_ids[i];
  };
  for (int64_t i = 0; i < a.devices(); ++i) {
    if (id(a, i) != id(b, i)) return false;
  }
  return true;
}

void find_mesh(const Function& body, const std::string& name, MeshPtr& mesh, Location& first) {
  const auto note = [&](Value value, const Location& where) {
    const std::optional<Sharding>& sharding = body.type_of(value).sharding;
    if (!sharding) return;
    if (mesh == nullptr) std::tie(mesh, first) = std::pair(sharding->mesh, where);
    if (mesh != sharding->mesh && !same_devices(*mesh, *sharding->mesh)) {
      fail_at(where, "@{} uses the meshes @{} and @{}, but a function runs on one{}", name,
              mesh->name, sharding->mesh->name,
              first.known() ? "; the first is used at " + first.str() : "");
    }
  };
  for (const Param& param : body.params) note(param.value, param.location);
  for (const Node& node : body.nodes) {
    for (const Value value : node.results) note(value, node.location);
    for (const FunctionPtr& region : node.regions) find_mesh(*region, name, mesh, first);
  }
}

}  // namespace

std::function<Module(const Module&, const PassContext&)> for_each_global_function(
    FunctionTransform transform) {
  return [transform = std::move(transform)](const Module& module, const PassContext& context) {
    Module result = module;
    if (module.meshes.empty()) return result;
    for (FunctionPtr& function : result.functions) {
      if (!function->global) function = transform(*function, module, context);
    }
    return result;
  };
}

Pass sharding_stage(std::string name, std::string summary, std::vector<std::string> needs,
                    std::function<FunctionPtr(const Function&, const Module&)> transform) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .needs = std::move(needs),
          .is_stage = true,
          .run = for_each_global_function(
              [transform = std::move(transform)](const Function& function, const Module& module,
                                                 const PassContext&) {
                return transform(function, module);
              })};
}

MeshPtr mesh_of(const Function& function, const Module& module) {
  MeshPtr mesh;
  Location first;
  find_mesh(function, function.name, mesh, first);
  return mesh != nullptr ? mesh : module.meshes[0];
}

}  // namespace meshloom::distributed
