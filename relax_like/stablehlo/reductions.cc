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

const RegisterConverters kRegister{
    {"stablehlo.map", kVariadic, map},
    {"stablehlo.reduce", kVariadic, reduce, kVariadic},
};

}  // namespace
}  // namespace meshloom::stablehlo
