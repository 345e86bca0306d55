// Attention and rotary position embeddings, as compositions.
#include <cmath>
#include <limits>
#include <numeric>

#include "relax_like/ops/compose.h"

namespace meshloom {
namespace {

void expect_operands(const OpCall& call, size_t needed, std::string_view optional) {
  const size_t count = call.operands.size();
  if (count != needed && count != needed + 1) {
    fail("expected {} operands and perhaps {}, got {}", needed, optional, count);
  }
}

Value iota(Builder& b, const Shape& shape, int64_t dim) {
  return b.op("iota", {}, {{"dtype", DType::I32}, {"shape", shape}, {"dim", SymInt(dim)}});
}

Shape with_last(Shape shape, const SymInt& size) {
  shape.push_back(size);
  return shape;
}

// Pair i turns by position * base^(-i / pairs).
Value angles_of(Builder& b, Value positions, DType dtype, int64_t pairs, double base) {
  const Tensor frequencies(dtype, {pairs});
  for (int64_t i = 0; i < pairs; ++i) {
    const double exponent = -static_cast<double>(i) / static_cast<double>(pairs);
    frequencies.set(i, Scalar::from_double(dtype, std::pow(base, exponent)));
  }
  const Value column = b.reshape(positions, with_last(b.type_of(positions).shape, 1));
  return b.op("mul", {converted(b, column, dtype), b.constant(frequencies)});
}

Value rope(Builder& b, const Operands& operands, const OpCall& call) {
  expect_operands(call, 1, "positions");
  const Type& type = call.operands[0];
  if (type.rank() < 2 || !type.shape.back().is_constant() || mod(type.shape.back(), 2) != 0) {
    fail("expected [..., length, width] with a constant, even width, got {}", type.plain());
  }
  const Shape rows(type.shape.begin(), type.shape.end() - 1);
  const int64_t pairs = type.shape.back().constant() / 2;
  const Shape half = with_last(rows, pairs);
  const Value x = widened(b, operands[0]);
  const Value positions = operands.size() > 1 ? operands[1] : iota(b, {rows.back()}, 0);
  const Value angles =
      angles_of(b, positions, b.type_of(x).dtype, pairs, number_or(call, "base", 10000));
  const Value cos = b.broadcast_to(b.op("cos", {angles}), half);
  const Value sin = b.broadcast_to(b.op("sin", {angles}), half);

  const bool interleaved = is_set(call, "interleaved");
  const auto part = [&](int64_t start) {
    return b.op("slice", {x},
                {{"start", with_last(Shape(rows.size(), 0), start)},
                 {"shape", half},
                 {"stride", with_last(Shape(rows.size(), 1), interleaved ? 2 : 1)}});
  };
  const Value real = part(0);
  const Value imaginary = part(interleaved ? 1 : pairs);
  Operands turned{b.op("sub", {b.op("mul", {real, cos}), b.op("mul", {imaginary, sin})}),
                  b.op("add", {b.op("mul", {real, sin}), b.op("mul", {imaginary, cos})})};
  if (interleaved) {
    for (Value& each : turned) each = b.reshape(each, with_last(half, 1));
  }
  const Value joined = b.op("concatenate", turned, {{"dim", SymInt(-1)}});
  return converted(b, b.reshape(joined, type.shape), type.dtype);
}

Value masked(Builder& b, Value scores, Value mask) {
  const Type type = b.type_of(scores);
  mask = b.broadcast_to(mask, type.shape);
  if (b.type_of(mask).dtype != DType::Bool) {
    return b.op("add", {scores, converted(b, widened(b, mask), type.dtype)});
  }
  const Value hidden = b.scalar(type.dtype, -std::numeric_limits<double>::infinity());
  return b.op("select", {mask, scores, hidden});
}

Value attention(Builder& b, const Operands& operands, const OpCall& call) {
  expect_operands(call, 3, "a mask");
  const Type& q = call.operands[0];
  const Type& k = call.operands[1];
  for (const Type& type : std::span(call.operands).first(3)) {
    if (type.rank() < 2 || !is_float(type.dtype) || type.dtype != q.dtype) {
      fail("expected floats of one type and of shape [..., length, width], got {}", type.plain());
    }
  }
  Extents swap(k.rank());
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[k.rank() - 2], swap.back());
  const DType wide = accumulator_of(q.dtype);
  const Value keys = b.op("transpose", {operands[1]}, {{"perm", to_shape(swap)}});
  const Value products = b.op("matmul", {operands[0], keys}, {{"dtype", wide}});
  const Value scale = call.has("scale") ? b.scalar(wide, call.attr<double>("scale"))
                                        : b.op("rsqrt", {size_as(b, wide, q.shape.back())});
  Value scores = b.op("mul", {products, scale});
  if (operands.size() > 3) scores = masked(b, scores, operands[3]);
  if (is_set(call, "causal")) {
    const Shape lengths{q.shape[q.rank() - 2], k.shape[k.rank() - 2]};
    scores = masked(b, scores, b.op("le", {iota(b, lengths, 1), iota(b, lengths, 0)}));
  }
  return b.op("matmul", {converted(b, b.op("softmax", {scores}), q.dtype), operands[2]});
}

const OpDef kRope{
    .name = "rope",
    .summary = "Turns pairs of the last dimension by angles that grow with the position.",
    .arity = kVariadic,
    .attrs = {{"base", AttrKind::Float, true}, {"interleaved", AttrKind::Int, true}},
    .expand = rope};
const OpDef kAttention{.name = "attention",
                       .summary = "softmax(scale * q @ k.T) @ v, over the last two dimensions.",
                       .arity = kVariadic,
                       .attrs = {{"causal", AttrKind::Int, true}, {"scale", AttrKind::Float, true}},
                       .expand = attention};

const RegisterOps kRegister{&kRope, &kAttention};

}  // namespace
}  // namespace meshloom
