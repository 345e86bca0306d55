// The usual layers, written with the primitives. No pass knows these names.
#include <cmath>
#include <numbers>
#include <numeric>

#include "relax_like/builder.h"
#include "relax_like/ops/compose.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {
namespace {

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

Value dim_value(Builder& b, const Operands&, const OpCall& call) {
  return size_as(b, call.attr<DType>("dtype"), call.attr<SymInt>("dim"));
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
  Attrs attrs = call.attrs;
  attrs["spec"] = spec.str();
  return b.op("dot", {lhs, rhs}, std::move(attrs));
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

Value mean(Builder& b, const Operands& operands, const OpCall& call) {
  const Type& type = call.operands[0];
  Extents dims(type.rank());
  std::iota(dims.begin(), dims.end(), 0);
  if (call.has("dims")) dims = call.dimensions("dims", type.rank());
  SymInt count = 1;
  for (const int64_t dim : dims) count = count * type.shape[dim];
  const Value sum = b.op("reduce_sum", {widened(b, operands[0])}, {{"dims", to_shape(dims)}});
  return converted(b, b.op("div", {sum, size_as(b, b.type_of(sum).dtype, count)}), type.dtype);
}

Value relu(Builder& b, const Operands& operands, const OpCall&) {
  return with_number(b, "max", operands[0], 0);
}

// Approximates erf(x / sqrt(2)).
Value tanh_curve(Builder& b, Value x) {
  const Value cube = b.op("mul", {b.op("mul", {x, x}), x});
  const Value inner = b.op("add", {x, with_number(b, "mul", cube, 0.044715)});
  return b.op("tanh", {with_number(b, "mul", inner, std::sqrt(2 / std::numbers::pi))});
}

Value gelu(Builder& b, const Operands& operands, const OpCall& call) {
  const Value x = operands[0];
  const Value curve = is_set(call, "exact")
                          ? b.op("erf", {with_number(b, "mul", x, 1 / std::numbers::sqrt2)})
                          : tanh_curve(b, x);
  return b.op("mul", {x, with_number(b, "mul", with_number(b, "add", curve, 1), 0.5)});
}

Value over_logistic(Builder& b, Value numerator, Value x) {
  return b.op("div", {numerator, with_number(b, "add", b.op("exp", {b.op("neg", {x})}), 1)});
}

Value sigmoid(Builder& b, const Operands& operands, const OpCall& call) {
  return over_logistic(b, b.scalar(call.operands[0].dtype, 1), operands[0]);
}

Value silu(Builder& b, const Operands& operands, const OpCall&) {
  return over_logistic(b, operands[0], operands[0]);
}

int64_t last_dimension(const Type& type) {
  if (type.rank() == 0) fail("a scalar has no dimension to normalise");
  return std::ssize(type.shape) - 1;
}

int64_t chosen_dimension(const OpCall& call) {
  const Type& type = call.operands[0];
  return call.has("dim") ? call.dimension("dim", type.rank()) : last_dimension(type);
}

Value below_maximum(Builder& b, Value x, int64_t dim) {
  return b.op("sub", {x, reduce_in_place(b, "reduce_max", x, dim)});
}

Value softmax(Builder& b, const Operands& operands, const OpCall& call) {
  const int64_t dim = chosen_dimension(call);
  const Value weights = b.op("exp", {below_maximum(b, operands[0], dim)});
  return b.op("div", {weights, reduce_in_place(b, "reduce_sum", weights, dim)});
}

Value log_softmax(Builder& b, const Operands& operands, const OpCall& call) {
  const int64_t dim = chosen_dimension(call);
  const Value shifted = below_maximum(b, widened(b, operands[0]), dim);
  const auto log = [&](Value sum) { return b.op("log", {sum}); };
  const Value total = reduce_in_place(b, "reduce_sum", b.op("exp", {shifted}), dim, log);
  return converted(b, b.op("sub", {shifted, total}), call.operands[0].dtype);
}

// The first operand over the root of its mean square along the last dimension, times the second.
Value normalised(Builder& b, const Operands& operands, const OpCall& call, bool centre) {
  const Type& type = call.operands[0];
  const int64_t dim = last_dimension(type);
  Value x = widened(b, operands[0]);
  const Value count = size_as(b, b.type_of(x).dtype, type.shape[dim]);
  const auto mean = [&](Value sum) { return b.op("div", {sum, count}); };
  const auto inverse_root = [&](Value sum) {
    return b.op("rsqrt", {with_number(b, "add", mean(sum), number_or(call, "epsilon", 1e-5))});
  };
  if (centre) x = b.op("sub", {x, reduce_in_place(b, "reduce_sum", x, dim, mean)});
  const Value scale = reduce_in_place(b, "reduce_sum", b.op("mul", {x, x}), dim, inverse_root);
  return b.op("mul", {converted(b, b.op("mul", {x, scale}), type.dtype), operands[1]});
}

Value rms_norm(Builder& b, const Operands& operands, const OpCall& call) {
  return normalised(b, operands, call, false);
}

Value layer_norm(Builder& b, const Operands& operands, const OpCall& call) {
  return b.op("add", {normalised(b, operands, call, true), operands[2]});
}

const OpDef kDimValue{.name = "dim_value",
                      .summary = "A size, which may be symbolic, as a scalar.",
                      .attrs = {{"dim", AttrKind::Int}, {"dtype", AttrKind::DType}},
                      .expand = dim_value};
const OpDef kMatmul{.name = "matmul",
                    .summary = "The matrix product, as in NumPy.",
                    .arity = 2,
                    .attrs = {{"dtype", AttrKind::DType, true}},
                    .expand = matmul};
const OpDef kTake{.name = "take",
                  .summary = "The rows of a table along `dim` (0) at the given indices, clamped.",
                  .arity = 2,
                  .attrs = {{"dim", AttrKind::Int, true}},
                  .expand = take};
const OpDef kMean{.name = "mean",
                  .summary = "The mean over the dimensions `dims` (all), which are dropped.",
                  .arity = 1,
                  .attrs = {{"dims", AttrKind::Ints, true}},
                  .expand = mean};
const OpDef kRelu{.name = "relu", .summary = "The larger of x and 0.", .arity = 1, .expand = relu};
const OpDef kGelu{.name = "gelu",
                  .summary = "GELU, in its tanh form unless `exact`.",
                  .arity = 1,
                  .attrs = {{"exact", AttrKind::Int, true}},
                  .expand = gelu};
const OpDef kSigmoid{
    .name = "sigmoid", .summary = "1 / (1 + exp(-x)).", .arity = 1, .expand = sigmoid};
const OpDef kSilu{.name = "silu", .summary = "x times its sigmoid.", .arity = 1, .expand = silu};
const OpDef kSoftmax{.name = "softmax",
                     .summary = "The softmax along `dim`, by default the last.",
                     .arity = 1,
                     .attrs = {{"dim", AttrKind::Int, true}},
                     .expand = softmax};
const OpDef kLogSoftmax{.name = "log_softmax",
                        .summary = "The logarithm of the softmax along `dim`, by default the last.",
                        .arity = 1,
                        .attrs = {{"dim", AttrKind::Int, true}},
                        .expand = log_softmax};
const OpDef kRmsNorm{
    .name = "rms_norm",
    .summary = "Divides by the root mean square of the last dimension; then a gain.",
    .arity = 2,
    .attrs = {{"epsilon", AttrKind::Float, true}},
    .expand = rms_norm};
const OpDef kLayerNorm{.name = "layer_norm",
                       .summary = "Normalises the last dimension, then applies a gain and a bias.",
                       .arity = 3,
                       .attrs = {{"epsilon", AttrKind::Float, true}},
                       .expand = layer_norm};

const RegisterOps kRegister{&kDimValue, &kMatmul, &kTake,    &kMean,       &kRelu,    &kGelu,
                            &kSigmoid,  &kSilu,   &kSoftmax, &kLogSoftmax, &kRmsNorm, &kLayerNorm};

}  // namespace
}  // namespace meshloom
