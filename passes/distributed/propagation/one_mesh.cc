#include "passes/distributed/propagation/one_mesh.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "relax_like/ops/structural.h"
#include "relax_like/rank_groups.h"

namespace meshloom::distributed {
namespace {

struct Use {
  MeshPtr mesh;
  Location location;
  bool in_manual_code = false;  // which knows devices by their ranks on this mesh
};

void find_uses(const Function& function, std::vector<Use>& uses) {
  const auto note = [&](Value value, const Location& where, bool is_manual) {
    const std::optional<Sharding>& sharding = function.type_of(value).sharding;
    if (!sharding) return;
    auto use = std::ranges::find(uses, sharding->mesh, &Use::mesh);
    if (use == uses.end()) use = uses.insert(use, {sharding->mesh, where});
    if (is_manual && !use->in_manual_code) *use = {sharding->mesh, where, true};
  };
  for (const Param& param : function.params) note(param.value, param.location, false);
  for (const Node& node : function.nodes) {
    for (const Value value : node.results) note(value, node.location, node.op == &kLocal);
    if (node.op == &kLocal && node.results.empty()) {
      for (const Value value : node.operands) note(value, node.location, true);
    }
    for (const FunctionPtr& region : node.regions) find_uses(*region, uses);
  }
}

class Respelling {
 public:
  explicit Respelling(Use target) : target_(std::move(target)) {}

  void admit(const Use& use) const {
    if (!use.in_manual_code || device_ids_of(*use.mesh) == device_ids_of(*target_.mesh)) return;
    refuse(*use.mesh, use.location, "manual code needs its own order of devices");
  }

  FunctionPtr apply(Function function) {
    const auto respell_value = [&](Value value, const Location& where) {
      if (auto& sharding = function.values[value].type.sharding) respell(*sharding, where);
    };
    for (const Param& param : function.params) respell_value(param.value, param.location);
    for (Node& node : function.nodes) {
      for (const Value value : node.results) respell_value(value, node.location);
      for (auto& [name, attr] : node.attrs) {
        if (auto* sharding = std::get_if<Sharding>(&attr)) respell(*sharding, node.location);
      }
      for (FunctionPtr& region : node.regions) region = apply(*region);
    }
    return std::make_shared<const Function>(std::move(function));
  }

 private:
  [[noreturn]] void refuse(const Mesh& mesh, const Location& where, const std::string& why) const {
    fail_at(where, "the meshes @{} and @{} cannot serve one function, since {}; @{} is used at {}",
            target_.mesh->name, mesh.name, why, target_.mesh->name, target_.location.str());
  }

  void respell(Sharding& sharding, const Location& where) {
    const MeshPtr mesh = std::exchange(sharding.mesh, target_.mesh);
    if (mesh == target_.mesh) return;
    for (Sharding::Dim& dim : sharding.dims) dim.axes = respelled(dim.axes, *mesh, where);
    sharding.partial = respelled(sharding.partial, *mesh, where);
    sharding.forbidden = respelled(sharding.forbidden, *mesh, where);
  }

  Axes respelled(const Axes& axes, const Mesh& mesh, const Location& where) {
    Axes all;
    for (const Axis& axis : axes) {
      const auto [found, is_new] = axes_.try_emplace({&mesh, axis.stride, axis.size});
      if (is_new) found->second = same_axis_on(*target_.mesh, mesh, axis);
      if (!found->second) {
        refuse(
            mesh, where,
            fmt::format("the devices along {} lie along no axes of @{}", axis, target_.mesh->name));
      }
      std::ranges::copy(*found->second, std::back_inserter(all));
    }
    return all;
  }

  Use target_;
  std::map<std::tuple<const Mesh*, int64_t, int64_t>, std::optional<Axes>> axes_;
};

}  // namespace

FunctionPtr on_one_mesh(FunctionPtr function) {
  std::vector<Use> uses;
  find_uses(*function, uses);
  if (uses.size() < 2) return function;
  // Layouts read best on the mesh with the most axes.
  std::ranges::stable_sort(uses, std::greater(),
                           [](const Use& use) { return use.mesh->dims.size(); });
  std::exception_ptr first_refusal;
  for (const Use& target : uses) {
    try {
      Respelling respelling(target);
      for (const Use& use : uses) respelling.admit(use);
      return respelling.apply(*function);
    } catch (const Error&) {
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  std::rethrow_exception(first_refusal);
}

}  // namespace meshloom::distributed
