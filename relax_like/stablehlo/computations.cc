// Shardy's ops with a region: one that is only named, and one that is written for shards.
#include <algorithm>

#include "relax_like/ops/distributed.h"
#include "relax_like/ops/manual.h"
#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/ordering.h"
#include "relax_like/stablehlo/scope.h"
#include "relax_like/stablehlo/team.h"
#include "relax_like/variance.h"

namespace meshloom::stablehlo {
namespace {

using Shardings = std::vector<std::optional<Sharding>>;

Shardings listed(const Conversion& c, std::string_view name) {
  return c.has(name) ? c.scope.context().shardy.shardings(c.attribute(name)) : Shardings();
}

// One for each tensor among `types`. A token is listed too, but has no value here.
Shardings shardings_of(const Conversion& c, std::string_view name, const std::vector<Token>& types,
                       size_t count) {
  if (!c.has(name)) return Shardings(count);
  Shardings shardings = listed(c, name);
  if (shardings.size() == types.size()) {
    for (int64_t i = std::ssize(types); i-- > 0;) {
      if (types[i].text == "!") shardings.erase(shardings.begin() + i);
    }
  }
  if (shardings.size() != count) {
    fail("{}: expected {} {}, found {}", c.op.name, count, name, shardings.size());
  }
  return shardings;
}

Shardings in_shardings(const Conversion& c) {
  std::vector<Token> types;
  for (const ValueName& name : c.op.operands) types.push_back(c.scope.declared_type(name));
  return shardings_of(c, "in_shardings", types, c.operands.size());
}

Shardings out_shardings(const Conversion& c) {
  return shardings_of(c, "out_shardings", c.op.result_types, c.results.size());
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
  const std::vector<Value> arguments = annotated(c.builder, c.operands, in_shardings(c));
  const FunctionPtr body = read_body(c, c.scope.outlines(c.operands));
  return annotated(c.builder, c.builder.splice(*body, arguments), out_shardings(c));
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
    const std::vector<Type> given = c_.builder.function().types_of(operands);
    if (inside_.is_per_device()) {
      body = ordered_if_apart(body, *inside_.mesh,
                              [&](size_t i, const Axis& axis) { return varies(given[i], axis); });
    }
    for (const Axis& axis : own_) body = agreeing(body, axis, given, results);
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

  // Of a tensor at the border. Nothing is known along the axes that were manual before.
  bool varies(const Type& type, const Axis& axis) const {
    return !conflicts(own_, axis) || !part_along(*type.sharding, {axis}).is_replicated();
  }

  // `body`, with each result that is said to be replicated along `axis` made so, unless it provably
  // is already.
  FunctionPtr agreeing(const FunctionPtr& body, const Axis& axis, const std::vector<Type>& operands,
                       const std::vector<Type>& results) const {
    const auto differs = [&](const Type& type) { return varies(type, axis); };
    if (axis.size == 1 || std::ranges::all_of(results, differs)) return body;
    std::vector<bool> params;
    std::ranges::transform(operands, std::back_inserter(params), differs);
    const std::vector<bool> found = varying_results(*body, params, *inside_.mesh, axis);

    Builder builder(body->name, body->location);
    std::vector<Value> values;
    for (const Param& param : body->params) {
      values.push_back(builder.param(body->values[param.value].name, body->type_of(param.value)));
    }
    values = builder.splice(*body, values);
    for (size_t i = 0; i < values.size(); ++i) {
      if (!found[i] || differs(results[i])) continue;
      const std::string reason = fmt::format(
          "result {} is declared replicated over {}, but may differ, so the first device's is "
          "taken",
          i, axis);
      values[i] = Team(builder, inside_, {.axes = {axis}}, reason).broadcast(values[i]);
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
  for (const char* name : {"in_shardings", "out_shardings"}) {
    for (const std::optional<Sharding>& sharding : listed(c, name)) {
      if (!sharding) continue;
      return ManualComputation(c, sharding->mesh).run(in_shardings(c), out_shardings(c));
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
