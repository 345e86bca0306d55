// Ops that apply a region to single elements.
#include <algorithm>

#include "core/literal.h"
#include "relax_like/ops/fold.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

// An op's one region, and its operands followed by what that region captures.
struct Closure {
  explicit Closure(const Conversion& c) : operands(c.operands) {
    const Regions regions = c.regions();
    if (regions.functions.size() != 1) {
      fail("{}: expected 1 region, found {}", c.op.name, regions.functions.size());
    }
    body = regions.functions[0];
    std::ranges::copy(regions.captures, std::back_inserter(operands));
  }

  std::vector<Value> apply(const Conversion& c, std::string_view op, Attrs attrs = {}) const {
    return c.builder.call(op_named(op), operands, std::move(attrs), {}, {body});
  }

  std::vector<Value> operands;
  FunctionPtr body;
};

std::vector<Value> reduce(const Conversion& c) {
  const Closure closure(c);
  return reduce_by(c.builder, closure.operands, c.integers("dimensions"), closure.body);
}

std::vector<Value> map(const Conversion& c) { return Closure(c).apply(c, "map"); }

// Every sort is stable here, whatever `is_stable` says.
std::vector<Value> sort(const Conversion& c) {
  const SymInt dim = c.has("dimension") ? c.integer("dimension") : -1;
  return Closure(c).apply(c, "sort", {{"dim", dim}});
}

std::vector<Value> top_k(const Conversion& c) {
  const Shape k = c.sizes("k");
  if (k.size() != 1) fail("{}: expected one k, found [{}]", c.op.name, join(k));
  return c.builder.add(op_named("top_k"), c.operands, {{"k", k[0]}});
}

// The exact answer: the first elements after a sort by its comparator. The operands are the
// tensors, an initial value for each, in the dynamic form k, and perhaps the results' shapes.
std::vector<Value> approx_top_k(const Conversion& c) {
  const size_t count = c.results.size();
  const size_t expected = 2 * count + (c.op.name == "@ApproxTopK" ? 0 : 1);
  if (count == 0 || c.operands.size() < expected) {
    fail("{}: expected a tensor and an initial value for each result", c.op.name);
  }
  const Attributes config = parse_dictionary(c.lexer, c.attribute("mhlo.backend_config"));
  const Token* dim = find_token(config, "reduction_dim");
  if (dim == nullptr) fail("{}: expected the attribute reduction_dim, found none", c.op.name);
  std::vector<Value> sorted =
      c.as({.name = "stablehlo.sort",
            .location = c.op.location,
            .attributes = {{"dimension", *dim}},
            .regions = {c.scope.context().func(c.attribute("called_computation")).body}},
           count);
  Shape shape = c.operand_type(0).shape;
  const int64_t d = c.lexer.read_at(*dim, [&] { return parse_integer(c.lexer); });
  if (d < 0 || c.results[0].rank() != shape.size())
    c.refuse("a change of rank or a negative dimension");
  const Shape k = expected > 2 * count ? c.known(2 * count) : Shape{c.results[0].shape[d]};
  if (k.size() != 1) fail("{}: expected one k, found [{}]", c.op.name, join(k));
  shape[d] = k[0];
  for (Value& value : sorted) {
    value = c.builder.op("slice", {value}, {{"start", Shape(shape.size())}, {"shape", shape}});
  }
  return sorted;
}

std::vector<Value> scatter(const Conversion& c) {
  Closure closure(c);
  const size_t count = c.operands.size() / 2;
  for (const size_t first : {size_t{0}, count + 1}) {
    closure.operands = promoted(c.builder, closure.operands, first, count, *closure.body);
  }
  Attrs attrs{{"window_dims", to_shape(c.field("update_window_dims"))},
              {"inserted_dims", to_shape(c.field("inserted_window_dims"))},
              {"start_dims", to_shape(c.field("scatter_dims_to_operand_dims"))},
              {"index_dim", SymInt(c.has("index_vector_dim") ? c.integer("index_vector_dim") : 0)}};
  if (const Extents batch = c.field("input_batching_dims"); !batch.empty()) {
    attrs["operand_batch_dims"] = to_shape(batch);
    attrs["index_batch_dims"] = to_shape(c.field("scatter_indices_batching_dims"));
  }
  return closure.apply(c, "scatter", std::move(attrs));
}

const RegisterConverters kRegister{
    {"@ApproxTopK", kVariadic, approx_top_k, kVariadic},
    {"@stablehlo.dynamic_approx_top_k", kVariadic, approx_top_k, kVariadic},
    {"chlo.top_k", 1, top_k, 2},
    {"stablehlo.map", kVariadic, map},
    {"stablehlo.reduce", kVariadic, reduce, kVariadic},
    {"stablehlo.scatter", kVariadic, scatter, kVariadic},
    {"stablehlo.sort", kVariadic, sort, kVariadic},
};

}  // namespace
}  // namespace meshloom::stablehlo
