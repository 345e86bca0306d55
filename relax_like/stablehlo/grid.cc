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

int64_t declared_count(const Context& context, const char* name, int64_t otherwise = 1) {
  const Token* start = find_token(context.program.attributes, name);
  if (start == nullptr) return otherwise;
  const int64_t count = context.lexer.read_at(*start, [&] { return parse_integer(context.lexer); });
  if (count < 1) fail_at(start->location, "expected {} to be at least 1, found {}", name, count);
  return count;
}

// What a module says about devices.
struct Clues {
  bool has_shardings = false;
  bool has_device_ops = false;
  bool runs_in_parallel = false;

  explicit Clues(const Program& program) {
    for (const Func& func : program.funcs) {
      for (const Argument& result : func.results) visit(result.attributes);
      visit(func.body);
    }
  }

  void visit(const Attributes& attributes) { has_shardings |= attributes.contains("sdy.sharding"); }

  void visit(const Region& region) {
    for (const Argument& argument : region.arguments) visit(argument.attributes);
    for (const Operation& op : region.operations) {
      has_shardings |= op.name.starts_with("sdy.");
      has_device_ops |= device_ops().contains(op.name);
      runs_in_parallel |= op.name == "interpreter.run_parallel";
      visit(op.attributes);
      for (const Region& inner : op.regions) visit(inner);
    }
  }
};

bool is_for_one_device(const Context& context) {
  return declared_count(context, "mhlo.num_partitions") == 1 &&
         declared_count(context, "mhlo.num_replicas") == 1 &&
         std::ranges::all_of(context.shardy.meshes(),
                             [](const MeshPtr& mesh) { return mesh->devices() == 1; });
}

}  // namespace

// JAX gives num_partitions to a program that has yet to be partitioned too. XLA's partitioner may
// leave it out, and declares meshes for its groups to lie along.
std::optional<Manual> partitioned_grid(Context& context) {
  const Clues clues(context.program);
  if (is_for_one_device(context) || clues.runs_in_parallel) return std::nullopt;
  const Attributes& attributes = context.program.attributes;
  const int64_t replicas = declared_count(context, "mhlo.num_replicas");
  if (clues.has_shardings && replicas > 1) {
    fail_at(find_token(attributes, "mhlo.num_replicas")->location,
            "a module with shardings is one replica, but mhlo.num_replicas is {}", replicas);
  }
  const bool is_partitioned =
      replicas > 1 || clues.has_device_ops || attributes.contains("mhlo.spmd_output_sharding");
  if (clues.has_shardings || !is_partitioned) return std::nullopt;
  const std::vector<MeshPtr>& meshes = context.shardy.meshes();
  const int64_t in_mesh = meshes.empty() ? 1 : meshes[0]->devices() / replicas;
  const int64_t partitions =
      declared_count(context, "mhlo.num_partitions", std::max<int64_t>(in_mesh, 1));
  context.shardy.keep_meshes_for_groups();
  return located_at(context.program.funcs[0].name.location, [&] {
    return context.shardy.grid(replicas, partitions, Manual::Origin::ModuleAttributes);
  });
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
      c.refuse("in a module with shardings, its use outside sdy.manual_computation");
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
