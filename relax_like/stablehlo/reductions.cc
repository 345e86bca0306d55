// Ops that apply a region to single elements.
#include <algorithm>

#include "relax_like/ops/fold.h"
#include "relax_like/stablehlo/converters.h"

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
    {"chlo.top_k", 1, top_k, 2},
    {"stablehlo.map", kVariadic, map},
    {"stablehlo.reduce", kVariadic, reduce, kVariadic},
    {"stablehlo.scatter", kVariadic, scatter, kVariadic},
    {"stablehlo.sort", kVariadic, sort, kVariadic},
};

}  // namespace
}  // namespace meshloom::stablehlo
