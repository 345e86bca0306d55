// The usual layers, written with the primitives. No pass knows these names.
#include <cmath>
#include <numbers>
#include <numeric>

#include "relax_like/builder.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {
namespace {

using Operands = std::vector<Value>;

// `name` applied to `x` and a number.
Value with_number(Builder& b, std::string_view name, Value x, double number) {
  return b.op(name, {x, b.scalar(b.type_of(x).dtype, number)});
}

// A reduction over `dim`, broadcast back to the shape of `x`, with `finish` applied in between.
Value reduce_in_place(Builder& b, std::string_view name, Value x, int64_t dim,
                      const std::function<Value(Value)>& finish = nullptr) {
  const Shape shape = b.type_of(x).shape;
  Shape kept;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (d != dim) kept.emplace_back(d);
  }
  const Value reduced = b.op(name, {x}, {{"dims", Shape{dim}}});
  return b.op("broadcast", {finish ? finish(reduced) : reduced},
              {{"shape", shape}, {"dims", kept}});
}

// A size, which may be symbolic, as a scalar.
Value size_as(Builder& b, DType dtype, const SymInt& size) {
  if (size.is_constant()) return b.scalar(dtype, static_cast<double>(size.constant()));
  const auto element = [&](const Shape&) { return tir::cast(dtype, tir::index(size)); };
  return b.call_kernel(tir::block_kernel("size", {}, {}, element), {});
}

Value matmul(Builder& b, const Operands& operands, const OpCall& call) {
  const Type& x = call.operands[0];
  const Type& y = call.operands[1];
  if (x.rank() == 0 || y.rank() == 0) fail("a scalar is not a matrix");
  // Batch dimensions line up from the right, and one of size 1 is repeated.
  const size_t batch = std::max({x.rank(), y.rank(), size_t{2}}) - 2;
  const std::string letters = std::string("abcdefghlmnopqrstuvwxyzA").substr(0, batch);
  const auto batch_size = [&](const Type& type, size_t d) {
    return d + type.rank() < batch + 2 ? 1 : type.shape[d + type.rank() - batch - 2];
  };
  const auto prepare = [&](Value value, const Type& type, const Type& other, std::string& spec) {
    Shape shape;
    for (size_t d = batch + 2 - std::max(type.rank(), size_t{2}); d < batch; ++d) {
      if (batch_size(type, d) == 1 && batch_size(other, d) != 1) continue;
      shape.push_back(batch_size(type, d));
      spec += letters[d];
    }
    shape.insert(shape.end(), type.shape.end() - (type.rank() > 1 ? 2 : 1), type.shape.end());
    return b.reshape(value, shape);
  };
  Einsum spec{.result = letters + (x.rank() > 1 ? "i" : "") + (y.rank() > 1 ? "j" : "")};
  const Value lhs = prepare(operands[0], x, y, spec.lhs);
  const Value rhs = prepare(operands[1], y, x, spec.rhs);
  spec.lhs += x.rank() > 1 ? "ik" : "k";
  spec.rhs += y.rank() > 1 ? "kj" : "k";
  return b.op("dot", {lhs, rhs}, {{"spec", spec.str()}});
}

Value take(Builder& b, const Operands& operands, const OpCall& call) {
  const Type& table = call.operands[0];
  const Type& ids = call.operands[1];
  if (table.rank() == 0) fail("a scalar is not a table");
  const int64_t dim = call.has("dim") ? call.dimension("dim", table.rank()) : 0;
  Shape shape;
  Shape offset_dims;
  for (int64_t d = 0; d < std::ssize(table.shape); ++d) {
    if (d == dim) {
      shape.insert(shape.end(), ids.shape.begin(), ids.shape.end());
    } else {
      offset_dims.emplace_back(std::ssize(shape));
      shape.push_back(table.shape[d]);
    }
  }
  return b.op("gather", operands,
              {{"shape", shape},
               {"offset_dims", offset_dims},
               {"collapsed_dims", Shape{dim}},
               {"start_dims", Shape{dim}},
               {"index_dim", SymInt(std::ssize(ids.shape))}});
}

Value gelu(Builder& b, const Operands& operands, const OpCall&) {
  const Value x = operands[0];
  const Value cube = b.op("mul", {b.op("mul", {x, x}), x});
  const Value inner = b.op("add", {x, with_number(b, "mul", cube, 0.044715)});
  const Value curve = b.op("tanh", {with_number(b, "mul", inner, std::sqrt(2 / std::numbers::pi))});
  return b.op("mul", {x, with_number(b, "mul", with_number(b, "add", curve, 1), 0.5)});
}

Value silu(Builder& b, const Operands& operands, const OpCall&) {
  const Value decay = b.op("exp", {b.op("neg", operands)});
  return b.op("div", {operands[0], with_number(b, "add", decay, 1)});
}

int64_t last_dimension(const Type& type) {
  if (type.rank() == 0) fail("a scalar has no dimension to normalise");
  return std::ssize(type.shape) - 1;
}

Value softmax(Builder& b, const Operands& operands, const OpCall& call) {
  const Value x = operands[0];
  const Type& type = call.operands[0];
  const int64_t dim = call.has("dim") ? call.dimension("dim", type.rank()) : last_dimension(type);
  const Value weights = b.op("exp", {b.op("sub", {x, reduce_in_place(b, "reduce_max", x, dim)})});
  return b.op("div", {weights, reduce_in_place(b, "reduce_sum", weights, dim)});
}

Value layer_norm(Builder& b, const Operands& operands, const OpCall& call) {
  const Type& type = call.operands[0];
  const int64_t dim = last_dimension(type);
  const double epsilon = call.has("epsilon") ? call.attr<double>("epsilon") : 1e-5;
  const Value count = size_as(b, type.dtype, type.shape[dim]);
  const auto mean = [&](Value sum) { return b.op("div", {sum, count}); };
  const auto inverse_deviation = [&](Value sum) {
    return b.op("rsqrt", {with_number(b, "add", mean(sum), epsilon)});
  };
  const Value x = operands[0];
  const Value centred = b.op("sub", {x, reduce_in_place(b, "reduce_sum", x, dim, mean)});
  const Value squares = b.op("mul", {centred, centred});
  const Value scale = reduce_in_place(b, "reduce_sum", squares, dim, inverse_deviation);
  return b.op("add", {b.op("mul", {b.op("mul", {centred, scale}), operands[1]}), operands[2]});
}

const OpDef kMatmul{
    .name = "matmul", .summary = "The matrix product, as in NumPy.", .arity = 2, .expand = matmul};
const OpDef kTake{.name = "take",
                  .summary = "The rows of a table along `dim` (0) at the given indices, clamped.",
                  .arity = 2,
                  .attrs = {{"dim", AttrKind::Int, true}},
                  .expand = take};
const OpDef kGelu{.name = "gelu", .summary = "GELU, in its tanh form.", .arity = 1, .expand = gelu};
const OpDef kSilu{.name = "silu", .summary = "x times its sigmoid.", .arity = 1, .expand = silu};
const OpDef kSoftmax{.name = "softmax",
                     .summary = "The softmax along `dim`, by default the last.",
                     .arity = 1,
                     .attrs = {{"dim", AttrKind::Int, true}},
                     .expand = softmax};
const OpDef kLayerNorm{.name = "layer_norm",
                       .summary = "Normalises the last dimension, then applies a gain and a bias.",
                       .arity = 3,
                       .attrs = {{"epsilon", AttrKind::Float, true}},
                       .expand = layer_norm};

const RegisterOps kRegister{&kMatmul, &kTake, &kGelu, &kSilu, &kSoftmax, &kLayerNorm};

}  // namespace
}  // namespace meshloom
