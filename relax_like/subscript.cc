#include "relax_like/subscript.h"

#include <algorithm>

#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

template <typename Kind>
bool is(const Subscript& subscript) {
  return std::holds_alternative<Kind>(subscript);
}

// With whole ranges in place of the ellipsis, or at the end.
std::vector<Subscript> spelled_out(std::vector<Subscript> subscripts, const Type& type) {
  const int64_t ellipses = std::ranges::count_if(subscripts, is<Ellipsis>);
  if (ellipses > 1) fail("an index may have only one ellipsis");
  const size_t given =
      subscripts.size() - ellipses - std::ranges::count_if(subscripts, is<NewDimension>);
  if (given > type.rank()) fail("{} indices are too many for {}", given, type.plain());
  auto gap = std::ranges::find_if(subscripts, is<Ellipsis>);
  if (gap != subscripts.end()) gap = subscripts.erase(gap);
  subscripts.insert(gap, type.rank() - given, Range());
  return subscripts;
}

// NumPy pairs several tensors of indices, and moves the dimensions of one that stands apart from an
// integer to the front.
void check_positions(const std::vector<Subscript>& subscripts) {
  const int64_t tensors = std::ranges::count_if(subscripts, is<Positions>);
  if (tensors > 1) fail("an index may have only one tensor; use gather");
  const auto picks = [](const Subscript& s) { return is<SymInt>(s) || is<Positions>(s); };
  const auto first = std::ranges::find_if(subscripts, picks);
  const auto gap = std::find_if_not(first, subscripts.end(), picks);
  if (tensors == 1 && std::any_of(gap, subscripts.end(), picks)) {
    fail("a tensor and an integer in one index must be neighbours; index in two steps");
  }
}

SymInt from_start(const SymInt& position, const SymInt& size, const Facts& facts) {
  return facts.proves_at_most(position, -1) ? position + size : position;
}

// The elements of a range, from the lowest up.
struct Run {
  SymInt start;
  SymInt count;
  int64_t stride = 1;
};

Run run_of(const Range& range, const SymInt& size, const Facts& facts) {
  if (range.step == 0) fail("a step cannot be 0");
  const bool rises = range.step > 0;
  const SymInt low = rises ? 0 : -1;
  const SymInt high = size + low;
  const auto bound = [&](const std::optional<SymInt>& given, const SymInt& otherwise) {
    if (!given) return otherwise;
    const SymInt at = from_start(*given, size, facts);
    return at.is_constant() && size.is_constant() ? min(max(at, low), high) : at;
  };
  const SymInt first = bound(range.start, rises ? low : high);
  const SymInt end = bound(range.stop, rises ? high : low);
  const SymInt stride = SymInt(range.step) * (rises ? 1 : -1);
  const SymInt count = facts.simplify(max(ceildiv(rises ? end - first : first - end, stride), 0));
  if (count == 0) return {0, 0};
  return {rises ? first : first - (count - 1) * stride, count, stride.constant()};
}

Value as_index(Builder& b, const SymInt& dim) {
  return b.op("dim_value", {}, {{"dim", dim}, {"dtype", DType::I64}});
}

Value reversed(Builder& b, Value x, const SymInt& dim, const SymInt& size) {
  const Value rising =
      b.op("iota", {}, {{"dtype", DType::I64}, {"shape", Shape{size}}, {"dim", SymInt(0)}});
  return b.op("take", {x, b.op("sub", {as_index(b, size - 1), rising})}, {{"dim", dim}});
}

// Indices that come at run time are clamped instead.
void check_constant_indices(const Node* source, const SymInt& size) {
  if (source == nullptr || source->op != &kConstant || !size.is_constant()) return;
  const auto& indices = std::get<Tensor>(source->attrs.at("value"));
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t index = indices.at(i).to_int();
    if (index < -size.constant() || index >= size.constant()) {
      fail("the index {} is outside a dimension of size {}", index, size);
    }
  }
}

Value taken(Builder& b, Value x, const SymInt& dim, const SymInt& size, Value indices) {
  const Type type = b.type_of(indices);
  if (!is_integer(type.dtype)) fail("indices must be integers, not {}", type.plain());
  check_constant_indices(b.producer(indices), size);
  if (is_signed_integer(type.dtype)) {
    const Value wide = b.op("convert", {indices}, {{"dtype", DType::I64}});
    const Value is_negative = b.op("lt", {wide, as_index(b, 0)});
    indices = b.op("select", {is_negative, b.op("add", {wide, as_index(b, size)}), wide});
  }
  return b.op("take", {x, indices}, {{"dim", dim}});
}

}  // namespace

Value subscript(Builder& builder, Value value, std::vector<Subscript> subscripts,
                const Facts& facts) {
  const Type type = builder.type_of(value);
  check_positions(subscripts);
  subscripts = spelled_out(std::move(subscripts), type);

  Shape starts, counts, strides;
  for (const Subscript& subscript : subscripts) {
    if (is<NewDimension>(subscript)) continue;
    const SymInt& size = type.shape[starts.size()];
    Run run{0, size};
    if (const auto* range = std::get_if<Range>(&subscript)) run = run_of(*range, size, facts);
    if (const auto* position = std::get_if<SymInt>(&subscript)) {
      run = {from_start(*position, size, facts), 1};
      if (facts.proves_at_most(run.start, -1) || facts.proves_at_most(size, run.start)) {
        fail("the index {} is outside dimension {} of {}", *position, starts.size(), type.plain());
      }
    }
    starts.push_back(run.start);
    counts.push_back(run.count);
    strides.emplace_back(run.stride);
  }
  if (counts != type.shape || starts != Shape(type.rank(), 0)) {
    Attrs attrs{{"start", starts}, {"shape", counts}};
    if (strides != Shape(type.rank(), 1)) attrs["stride"] = strides;
    value = builder.op("slice", {value}, std::move(attrs));
  }

  Shape shape;
  int64_t dim = 0;  // of `value`, which gains the dimensions of a tensor of indices
  for (const Subscript& subscript : subscripts) {
    if (is<NewDimension>(subscript)) {
      shape.emplace_back(1);
      continue;
    }
    const SymInt size = builder.type_of(value).shape[dim];
    if (const auto* positions = std::get_if<Positions>(&subscript)) {
      value = taken(builder, value, dim, size, positions->indices);
      const Shape added = builder.type_of(positions->indices).shape;
      shape.insert(shape.end(), added.begin(), added.end());
      dim += std::ssize(added);
      continue;
    }
    if (const auto* range = std::get_if<Range>(&subscript)) {
      if (range->step < 0 && size != 0) value = reversed(builder, value, dim, size);
      shape.push_back(size);
    }
    ++dim;
  }
  return builder.reshape(value, shape);
}

}  // namespace meshloom
