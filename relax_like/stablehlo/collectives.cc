// The collectives of manual code, and the ids of its devices.
#include <algorithm>
#include <ranges>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/fold.h"
#include "relax_like/rank_groups.h"
#include "relax_like/stablehlo/replica_groups.h"
#include "relax_like/stablehlo/scope.h"
#include "relax_like/stablehlo/team.h"

namespace meshloom::stablehlo {
namespace {

bool is_for_one_device(const Context& context) {
  const auto is_one = [&](const char* name) {
    const Token* count = find_token(context.program.attributes, name);
    return count == nullptr || count->text == "1";
  };
  return is_one("mhlo.num_partitions") && is_one("mhlo.num_replicas") &&
         std::ranges::all_of(context.shardy.meshes(),
                             [](const MeshPtr& mesh) { return mesh->devices() == 1; });
}

// For one device, JAX leaves out the manual computation and the mesh, but not the collectives.
const Manual& manual_of(const Conversion& c) {
  static const Manual kAlone{std::make_shared<const Mesh>(Mesh{.name = "one_device"})};
  const Manual& manual = c.scope.context().shardy.manual;
  return manual.mesh == nullptr && is_for_one_device(c.scope.context()) ? kAlone : manual;
}

const Mesh& mesh_of(const Conversion& c) { return *manual_of(c).mesh; }

Team team_along(const Conversion& c, Axes axes) {
  return {c.builder, manual_of(c), std::move(axes), fmt::format("the program calls {}", c.op.name)};
}

Team team_of(const Conversion& c, const std::vector<Extents>& groups) {
  std::optional<Axes> axes = axes_along(mesh_of(c), groups);
  if (!axes) {
    fail("replica_groups that do not lie along axes or sub-axes of @{} are not supported",
         mesh_of(c).name);
  }
  return team_along(c, *std::move(axes));
}

std::vector<Extents> sorted(std::vector<Extents> groups) {
  for (Extents& group : groups) std::ranges::sort(group);
  return groups;
}

int64_t dimension_of(const Conversion& c, std::string_view name, Value value) {
  const int64_t dim = c.integer(name);
  const Type type = c.builder.type_of(value).plain();
  if (dim < 0 || dim >= std::ssize(type.shape)) fail("{} {} is outside {}", name, dim, type);
  return dim;
}

// The region of a reducing collective.
class Combiner {
 public:
  explicit Combiner(const Conversion& c) : builder_(c.builder), regions_(c.regions()) {
    if (regions_.functions.size() != 1 || body().results.size() != 1 ||
        body().params.size() != 2 + regions_.captures.size()) {
      fail("expected one region that combines two scalars");
    }
    plain = plain_reducer(body(), 0);
  }

  // Before it is sent, since the region may be wider than the operand.
  Value promoted(Value value) const {
    return converted(builder_, value, body().type_of(body().results[0]).dtype);
  }

  // Combines the parts of a stack in order.
  Value fold(Value stack) const {
    Shape shape = builder_.type_of(stack).shape;
    const int64_t count = std::exchange(shape[0], 1).constant();
    const auto part = [&](int64_t i) {
      Shape start(shape.size());
      start[0] = i;
      const Value row = builder_.op("slice", {stack}, {{"start", start}, {"shape", shape}});
      return builder_.reshape(row, {shape.begin() + 1, shape.end()});
    };
    Value total = part(0);
    for (int64_t i = 1; i < count; ++i) {
      std::vector<Value> operands{total, part(i)};
      std::ranges::copy(regions_.captures, std::back_inserter(operands));
      total = builder_.call(op_named("map"), operands, {}, {}, regions_.functions)[0];
    }
    return total;
  }

  std::optional<Reducer> plain;

 private:
  const Function& body() const { return *regions_.functions[0]; }

  Builder& builder_;
  Regions regions_;
};

std::vector<Value> for_each_operand(const Conversion& c,
                                    const std::function<Value(Value)>& action) {
  std::vector<Value> results;
  std::ranges::transform(c.operands, std::back_inserter(results), action);
  return results;
}

Results all_reduce(const Conversion& c) {
  const Combiner combiner(c);
  const Team team = team_of(c, sorted(read_groups(c, mesh_of(c), true)));
  return for_each_operand(c, [&](Value value) {
    value = combiner.promoted(value);
    return combiner.plain ? team.all_reduce(value, *combiner.plain)
                          : combiner.fold(team.all_gather(value));
  });
}

Results reduce_scatter(const Conversion& c) {
  const Combiner combiner(c);
  const Team team = team_of(c, read_groups(c, mesh_of(c), true));
  return for_each_operand(c, [&](Value value) {
    const Value stack =
        team.stack(combiner.promoted(value), dimension_of(c, "scatter_dimension", value));
    return combiner.plain ? team.reduce_scatter(stack, *combiner.plain)
                          : combiner.fold(team.all_to_all(stack));
  });
}

Results all_gather(const Conversion& c) {
  const Team team = team_of(c, read_groups(c, mesh_of(c), true));
  return for_each_operand(c, [&](Value value) {
    return team.unstack(team.all_gather(value), dimension_of(c, "all_gather_dim", value));
  });
}

Results all_to_all(const Conversion& c) {
  const Team team = team_of(c, read_groups(c, mesh_of(c), false));
  if (c.integer("split_count") != team.size()) {
    fail("split_count is {}, but a group has {} devices", c.integer("split_count"), team.size());
  }
  return for_each_operand(c, [&](Value value) {
    const Value stack = team.stack(value, dimension_of(c, "split_dimension", value));
    return team.unstack(team.all_to_all(stack), dimension_of(c, "concat_dimension", value));
  });
}

Results collective_permute(const Conversion& c) {
  const Pairs pairs = read_pairs(c, mesh_of(c));
  const Team team = team_along(c, pairs.axes);
  return for_each_operand(
      c, [&](Value value) { return team.permute(value, pairs.sources, pairs.targets); });
}

// Only the first of each group has a meaning.
Results collective_broadcast(const Conversion& c) {
  if (c.has("has_dynamic_root")) fail("has_dynamic_root is not supported");
  const std::vector<Extents> groups = read_groups(c, mesh_of(c), false);
  const Team team = team_of(c, sorted(groups));
  const auto root_of = [](const Extents& group) {
    return std::ranges::count_if(group, [&](int64_t rank) { return rank < group[0]; });
  };
  const int64_t root = root_of(groups[0]);
  if (std::ranges::count(groups, root, root_of) != std::ssize(groups)) {
    fail("roots at different positions in their groups are not supported");
  }
  return for_each_operand(c, [&](Value value) { return team.broadcast(value, root); });
}

// In partly manual code: that of the instance's first device.
Results partition_id(const Conversion& c) {
  const Manual& manual = manual_of(c);
  SymInt rank = 0;
  for (const Axis& axis : manual.axes) rank = rank + coordinate_of({axis}) * axis.stride;
  if (manual.is_per_device() && manual.mesh->devices() > 1) rank = SymInt::symbol(kRank);
  const Value position = size_as(c.builder, DType::U32, rank);
  const Extents& ids = manual.mesh->device_ids;
  if (std::ranges::equal(ids, std::views::iota(int64_t{0}, std::ssize(ids)))) return position;
  const Tensor table(DType::U32, {std::ssize(ids)});
  for (int64_t i = 0; i < table.size(); ++i) table.set(i, Scalar::from_int(DType::U32, ids[i]));
  const Value id =
      c.builder.op("dynamic_slice", {c.builder.constant(table), position}, {{"shape", Shape{1}}});
  return c.builder.reshape(id, {});
}

Results replica_id(const Conversion& c) { return c.builder.scalar(DType::U32, 0); }

// Errors get the op's name.
Converter in_manual_code(const char* op, int operands, Results (*convert)(const Conversion&)) {
  const auto checked = [op, convert](const Conversion& c) {
    if (manual_of(c).mesh == nullptr) c.refuse("its use outside sdy.manual_computation");
    return in_op(OpDef{.name = op}, [&] { return convert(c); });
  };
  return {op, operands, checked, operands == 0 ? 1 : kVariadic};
}

const RegisterConverters kRegister{
    in_manual_code("stablehlo.all_gather", kVariadic, all_gather),
    in_manual_code("stablehlo.all_reduce", kVariadic, all_reduce),
    in_manual_code("stablehlo.all_to_all", kVariadic, all_to_all),
    in_manual_code("stablehlo.collective_broadcast", kVariadic, collective_broadcast),
    in_manual_code("stablehlo.collective_permute", 1, collective_permute),
    in_manual_code("stablehlo.partition_id", 0, partition_id),
    in_manual_code("stablehlo.reduce_scatter", 1, reduce_scatter),
    in_manual_code("stablehlo.replica_id", 0, replica_id),
};

}  // namespace
}  // namespace meshloom::stablehlo
