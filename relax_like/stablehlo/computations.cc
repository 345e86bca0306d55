// Shardy's ops with a region: one that is only named, and one that is written for shards.
#include <algorithm>

#include "relax_like/ops/distributed.h"
#include "relax_like/ops/manual.h"
#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/scope.h"
#include "relax_like/stablehlo/team.h"
#include "relax_like/variance.h"

namespace meshloom::stablehlo {
namespace {

using Shardings = std::vector<std::optional<Sharding>>;

Shardings shardings_of(const Conversion& c, std::string_view name, size_t count) {
  if (!c.has(name)) return Shardings(count);
  Shardings shardings = c.scope.context().shardy.shardings(c.attribute(name));
  if (shardings.size() != count) {
    fail("{}: expected {} {}, found {}", c.op.name, count, name, shardings.size());
  }
  return shardings;
}

FunctionPtr read_body(const Conversion& c, const Outlines& arguments) {
  const Regions regions = c.scope.regions(c.op, arguments);
  if (regions.functions.size() != 1 || !regions.captures.empty() ||
      regions.functions[0]->results.size() != c.results.size()) {
    fail("{}: expected one region that uses only its arguments and returns {} values", c.op.name,
         c.results.size());
  }
  return regions.functions[0];
}

std::vector<Value> annotated(Builder& builder, std::vector<Value> values, const Shardings& wishes) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = annotate(builder, values[i], wishes[i]);
  return values;
}

Results named_computation(const Conversion& c) {
  const std::vector<Value> arguments =
      annotated(c.builder, c.operands, shardings_of(c, "in_shardings", c.operands.size()));
  const FunctionPtr body = read_body(c, c.scope.outlines(c.operands));
  return annotated(c.builder, c.builder.splice(*body, arguments),
                   shardings_of(c, "out_shardings", c.results.size()));
}

class ManualComputation {
 public:
  ManualComputation(const Conversion& c, const MeshPtr& mesh)
      : c_(c),
        shardy_(c.scope.context().shardy),
        own_(shardy_.axis_set(c.attribute("manual_axes"), *mesh)),
        inside_{mesh, shardy_.manual.axes} {
    if (shardy_.manual.mesh != nullptr) expect_mesh(*shardy_.manual.mesh);
    for (const Axis& axis : own_) {
      if (axis.size != axis.whole_size) c.refuse("a manual sub-axis");
      if (conflicts(inside_.axes, axis)) fail("{}: the axis {} is manual twice", c.op.name, axis);
      inside_.axes.push_back(axis);
    }
  }

  std::vector<Value> run(const Shardings& in, const Shardings& out) {
    std::vector<Value> operands;
    Outlines arguments = c_.scope.outlines(c_.operands);
    for (size_t i = 0; i < in.size(); ++i) {
      const Type whole = at_border(c_.operand_type(i), in[i]);
      operands.push_back(annotate(c_.builder, c_.operands[i], whole.sharding));
      const Type part = inside_manual(whole, own_).plain();
      if (part != whole.plain() || !whole.sharding->partial.empty()) arguments[i] = {part};
    }
    const Manual outside = std::exchange(shardy_.manual, inside_);
    FunctionPtr body = read_body(c_, arguments);
    shardy_.manual = outside;

    std::vector<Type> results = body->types_of(body->results);
    for (size_t i = 0; i < out.size(); ++i)
      results[i] = at_border(whole_of(results[i], out[i]), out[i]);
    for (const Axis& axis : own_) {
      body = agreeing(body, axis, c_.builder.function().types_of(operands), results);
    }
    Attrs attrs;
    if (!inside_.is_per_device()) attrs["over"] = group_over(inside_.mesh, own_);
    return c_.builder.add(kLocal, operands, std::move(attrs), std::move(results), {body});
  }

 private:
  void expect_mesh(const Mesh& other) const {
    if (other.dims == inside_.mesh->dims && other.device_ids == inside_.mesh->device_ids) return;
    fail("{}: expected one mesh, found @{} and @{}", c_.op.name, inside_.mesh->name, other.name);
  }

  Type whole_of(Type part, const std::optional<Sharding>& layout) const {
    if (!layout) return part;
    layout->check(part.rank());
    const Sharding manual = part_along(*layout, own_);
    for (size_t d = 0; d < part.rank(); ++d) {
      part.shape[d] = part.shape[d] * size_of(manual.dims[d].axes);
    }
    return part;
  }

  // Shards that are cut unevenly do not nest, so a free axis that would do that is left out.
  Type at_border(const Type& type, const std::optional<Sharding>& given) const {
    Sharding layout = given.value_or(Sharding::replicated(inside_.mesh, type.rank()));
    expect_mesh(*layout.mesh);
    layout.check(type.rank());
    Symbols& symbols = c_.scope.context().symbols;
    for (size_t d = 0; d < type.rank(); ++d) {
      Axes& axes = layout.dims[d].axes;
      if (inside_.is_per_device()) layout.dims[d].open = false;
      if (size_of(part_along(layout, own_).dims[d].axes) == 1) continue;
      const auto divides = [&] {
        return symbols.facts().proves_multiple(type.shape[d], size_of(axes));
      };
      while (!conflicts(own_, axes.back()) && !divides()) axes.pop_back();
      if (!type.shape[d].is_constant() && !divides()) {
        symbols.require_equal(mod(type.shape[d], size_of(axes)), 0);
      }
    }
    return type.with(layout);
  }

  // `body`, with each result that is said to be replicated along `axis` made so, unless it provably
  // is already.
  FunctionPtr agreeing(const FunctionPtr& body, const Axis& axis, const std::vector<Type>& operands,
                       const std::vector<Type>& results) const {
    const auto varies = [&](const Type& type) {
      return !part_along(*type.sharding, {axis}).is_replicated();
    };
    if (axis.size == 1 || std::ranges::all_of(results, varies)) return body;
    std::vector<bool> params;
    std::ranges::transform(operands, std::back_inserter(params), varies);
    const std::vector<bool> found = varying_results(*body, params, *inside_.mesh, axis);

    Builder builder(body->name, body->location);
    std::vector<Value> values;
    for (const Param& param : body->params) {
      values.push_back(builder.param(body->values[param.value].name, body->type_of(param.value)));
    }
    values = builder.splice(*body, values);
    for (size_t i = 0; i < values.size(); ++i) {
      if (!found[i] || varies(results[i])) continue;
      const std::string reason = fmt::format(
          "result {} is declared replicated over {}, but may differ, so the first device's is "
          "taken",
          i, axis);
      values[i] = Team(builder, inside_, {axis}, reason).broadcast(values[i], 0);
    }
    return builder.finish(values);
  }

  const Conversion& c_;
  Shardy& shardy_;
  Axes own_;
  Manual inside_;
};

// With no mesh to be found, as inside per-device code, nothing is left to be made manual.
Results manual_computation(const Conversion& c) {
  const Shardings in = shardings_of(c, "in_shardings", c.operands.size());
  const Shardings out = shardings_of(c, "out_shardings", c.results.size());
  for (const Shardings* shardings : {&in, &out}) {
    for (const std::optional<Sharding>& sharding : *shardings) {
      if (sharding) return ManualComputation(c, sharding->mesh).run(in, out);
    }
  }
  return named_computation(c);
}

const RegisterConverters kRegister{
    {"sdy.manual_computation", kVariadic, manual_computation, kVariadic},
    {"sdy.named_computation", kVariadic, named_computation, kVariadic},
};

}  // namespace
}  // namespace meshloom::stablehlo
