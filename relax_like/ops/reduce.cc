// `reduce` and `map`, which apply any scalar region to the elements of their operands.
#include "relax_like/ops/reduce.h"

#include <algorithm>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/kernel_writer.h"
#include "relax_like/ops/scalar_region.h"

namespace meshloom {
namespace {

using tir::Expr;
using Indices = std::vector<SymInt>;

Extents reduced_dims(const OpCall& call) {
  Extents dims = call.dimensions("dims", call.operands[0].rank());
  std::ranges::sort(dims);
  return dims;
}

Shape sizes_at(const Shape& shape, const Extents& dims) {
  Shape sizes;
  for (const int64_t dim : dims) sizes.push_back(shape[dim]);
  return sizes;
}

std::vector<Type> infer_reduce(const OpCall& call) {
  const size_t count = call.regions[0]->results.size();
  const std::vector<DType> dtypes = alike_operands(call, 0, count);
  if (alike_operands(call, count, count) != dtypes || call.operands[count].rank() != 0) {
    fail("expected {} tensors, then a scalar of the type of each, got ({})", count,
         join(call.operands));
  }
  check_region(call, 0, twice(dtypes), 2 * count, dtypes);
  const Shape& shape = call.operands[0].shape;
  std::vector<Type> results;
  for (const DType dtype : dtypes) {
    results.push_back({dtype, sizes_at(shape, other_dims(shape, reduced_dims(call)))});
  }
  return results;
}

tir::KernelPtr reduce_kernel(const OpCall& call) {
  const size_t count = call.results.size();
  const Shape& shape = call.operands[0].shape;
  const Extents dims = reduced_dims(call);
  KernelWriter w(call);
  w.tasks(call.results[0].shape, [&](const Indices& kept) {
    std::vector<tir::Buffer> totals;
    for (size_t i = 0; i < count; ++i) totals.push_back(w.cell("total", w.input(count + i).at({})));
    w.nest("k", sizes_at(shape, dims), [&](const Indices& step) {
      Indices at = kept;
      for (size_t d = 0; d < dims.size(); ++d) at.insert(at.begin() + dims[d], step[d]);
      std::vector<Expr> arguments;
      for (const tir::Buffer& total : totals) arguments.push_back(total.at({}));
      for (size_t i = 0; i < count; ++i) arguments.push_back(w.input(i).at(at));
      const std::vector<Expr> next = w.apply(0, arguments);
      for (size_t i = 0; i < count; ++i) w.store(totals[i], {}, next[i]);
    });
    for (size_t i = 0; i < count; ++i) w.store(w.output(i), kept, totals[i].at({}));
  });
  return w.finish();
}

// The operands that the region takes whole, from the first such on, are captures.
Value expand_map(Builder& b, const Operands& operands, const OpCall& call) {
  const Function& region = *call.regions[0];
  std::vector<DType> dtypes = alike_operands(call, 0, 1);
  const Shape& shape = call.operands[0].shape;
  for (size_t i = 1; i < std::min(operands.size(), region.params.size()); ++i) {
    if (call.operands[i].shape != shape || region.type_of(region.params[i].value).rank() > 0) break;
    dtypes.push_back(call.operands[i].dtype);
  }
  if (region.results.empty()) fail("the region must return a scalar");
  check_region(call, 0, dtypes, dtypes.size(), {region.type_of(region.results[0]).dtype});

  std::vector<tir::Buffer> inputs;
  for (size_t i = 0; i < operands.size(); ++i) inputs.push_back(call.input(i));
  const auto element = [&](const Indices& at) {
    std::vector<Expr> arguments;
    for (size_t i = 0; i < dtypes.size(); ++i) arguments.push_back(inputs[i].at(at));
    std::vector<tir::Binding> bindings;
    tir::NameSupply names;
    const Expr result = inline_region(call, 0, arguments, bindings, names)[0];
    return tir::let(bindings, result);
  };
  return b.call_kernel(tir::block_kernel("map", inputs, shape, element), operands);
}

const OpDef kMap{
    .name = "map",
    .summary = "What the region gives for the elements of the operands, at each position.",
    .arity = kVariadic,
    .regions = 1,
    .expand = expand_map,
};

}  // namespace

const OpDef kReduce{
    .name = "reduce",
    .summary = "Folds tensors over `dims` by the region, in order, from the scalars that follow.",
    .arity = kVariadic,
    .attrs = {{"dims", AttrKind::Ints}},
    .regions = 1,
    .infer = infer_reduce,
    .kernel = reduce_kernel,
    .rule =
        [](const OpCall& call) {
          return rule_across(call, call.results.size(), reduced_dims(call));
        },
};

const RegisterOps kRegisterReduce{&kReduce, &kMap};
const RegisterScalarRegion kReduceRegion{kReduce, std::identity()};
const RegisterScalarRegion kMapRegion{kMap, std::identity()};

Extents other_dims(const Shape& shape, const Extents& dims) {
  Extents others;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (std::ranges::count(dims, d) == 0) others.push_back(d);
  }
  return others;
}

int64_t dimension_or_last(const OpCall& call) {
  const size_t rank = call.operands[0].rank();
  if (rank == 0) fail("a scalar has no dimension");
  return call.has("dim") ? call.dimension("dim", rank) : static_cast<int64_t>(rank) - 1;
}

tir::FactorRule rule_across(const OpCall& call, size_t count, const Extents& dims) {
  const Shape& shape = call.operands[0].shape;
  tir::FactorRule rule = unsplit_rule(call);
  for (const int64_t dim : other_dims(shape, dims)) {
    const auto factor = static_cast<int>(rule.factors.size());
    rule.factors.push_back({.extent = shape[dim]});
    for (size_t i = 0; i < count; ++i) rule.operands[i][dim] = factor;
    for (std::vector<int>& result : rule.results) {
      result[result.size() == shape.size() ? dim : factor] = factor;
    }
  }
  return rule;
}

}  // namespace meshloom
