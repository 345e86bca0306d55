#include "relax_like/stablehlo/grid.h"

#include <algorithm>
#include <set>

#include "core/literal.h"

namespace meshloom::stablehlo {
namespace {

std::set<std::string>& device_ops() {
  static std::set<std::string> names;
  return names;
}

int64_t declared_count(const Context& context, const char* name) {
  const Token* start = find_token(context.program.attributes, name);
  if (start == nullptr) return 1;
  const int64_t count = context.lexer.read_at(*start, [&] { return parse_integer(context.lexer); });
  if (count < 1) fail_at(start->location, "expected {} to be at least 1, found {}", name, count);
  return count;
}

void collect_ops(const Region& region, std::set<std::string_view>& names) {
  for (const Operation& op : region.operations) {
    names.insert(op.name);
    for (const Region& inner : op.regions) collect_ops(inner, names);
  }
}

bool is_for_one_device(const Context& context) {
  return declared_count(context, "mhlo.num_partitions") == 1 &&
         declared_count(context, "mhlo.num_replicas") == 1 &&
         std::ranges::all_of(context.shardy.meshes(),
                             [](const MeshPtr& mesh) { return mesh->devices() == 1; });
}

}  // namespace

// JAX gives num_partitions to a program that has yet to be partitioned too.
std::optional<Manual> partitioned_grid(Context& context) {
  if (!context.shardy.meshes().empty() || is_for_one_device(context)) return std::nullopt;
  std::set<std::string_view> used;
  for (const Func& func : context.program.funcs) collect_ops(func.body, used);
  if (used.contains("sdy.manual_computation") || used.contains("interpreter.run_parallel")) {
    return std::nullopt;
  }
  const int64_t replicas = declared_count(context, "mhlo.num_replicas");
  const auto is_used = [&](const std::string& op) { return used.contains(op); };
  if (replicas == 1 && std::ranges::none_of(device_ops(), is_used)) return std::nullopt;
  return context.shardy.grid(replicas, declared_count(context, "mhlo.num_partitions"),
                             Manual::Origin::ModuleAttributes);
}

// For one device, JAX leaves out the manual computation and the mesh, but not the collectives.
const Manual& manual_of(const Conversion& c) {
  static const Manual kAlone{.mesh = std::make_shared<const Mesh>(Mesh{.name = "one_device"}),
                             .origin = Manual::Origin::ModuleAttributes};
  const Manual& manual = c.scope.context().shardy.manual;
  return manual.mesh == nullptr && is_for_one_device(c.scope.context()) ? kAlone : manual;
}

Converter on_devices(const char* op, int operands, Results (*convert)(const Conversion&),
                     int results) {
  device_ops().insert(op);
  const auto checked = [op, convert](const Conversion& c) {
    if (manual_of(c).mesh == nullptr) {
      c.refuse("in a module with a mesh, its use outside sdy.manual_computation");
    }
    const bool is_id = std::string_view(op).ends_with("_id");
    if (!is_id && c.scope.context().shardy.manual.on_elements) {
      c.refuse("its use in a region on scalars");
    }
    return in_op(OpDef{.name = op}, [&] { return convert(c); });
  };
  return {op, operands, checked, results};
}

}  // namespace meshloom::stablehlo
