#include "relax_like/stablehlo/team.h"

#include <numeric>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/manual.h"
#include "relax_like/ops/rearrange.h"

namespace meshloom::stablehlo {
namespace {

Attrs reducing(Reducer reducer, Attrs attrs = {}) {
  if (reducer != Reducer::Sum) attrs["reducer"] = std::string(name_of(reducer));
  return attrs;
}

Shape inserted(Shape shape, int64_t dim, int64_t size) {
  shape.insert(shape.begin() + dim, size);
  return shape;
}

// The transposition that moves one dimension.
Extents moving(size_t rank, int64_t from, int64_t to) {
  Extents order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Shape part_of(const Shape& stack) { return {stack.begin() + 1, stack.end()}; }

}  // namespace

Team::Team(Builder& builder, const Manual& manual, Axes axes, std::string reason)
    : builder_(builder), manual_(manual), axes_(std::move(axes)), reason_(std::move(reason)) {
  for (const Axis& axis : axes_) {
    if (!conflicts(manual.axes, axis)) fail("its devices lie along {}, which is not manual", axis);
  }
}

Value Team::stack(Value value, int64_t dim) const {
  const Type type = builder_.type_of(value);
  Shape part = type.shape;
  if (mod(part[dim], size()) != 0) {
    fail("dimension {} of {} cannot be cut into {} equal parts", dim, type.plain(), size());
  }
  part[dim] = floordiv(part[dim], size());
  return rearrange(builder_, value, inserted(part, dim, size()), moving(part.size() + 1, dim, 0),
                   inserted(part, 0, size()));
}

Value Team::unstack(Value stack, int64_t dim) const {
  const Shape shape = builder_.type_of(stack).shape;
  Shape whole = part_of(shape);
  whole[dim] = whole[dim] * size();
  return rearrange(builder_, stack, shape, moving(shape.size(), 0, dim), whole);
}

Value Team::all_reduce(Value value, Reducer reducer) const {
  return send(kAllReduce, value, reducing(reducer));
}

Value Team::all_gather(Value value) const {
  const Value alone = builder_.reshape(value, inserted(builder_.type_of(value).shape, 0, 1));
  return send(kAllGather, alone, {{"dim", SymInt(0)}});
}

Value Team::reduce_scatter(Value stack, Reducer reducer) const {
  const Value own = send(kReduceScatter, stack, reducing(reducer, {{"dim", SymInt(0)}}));
  return builder_.reshape(own, part_of(builder_.type_of(stack).shape));
}

Value Team::all_to_all(Value stack) const {
  return send(kAllToAll, stack, {{"from", SymInt(0)}, {"to", SymInt(0)}});
}

Value Team::permute(Value value, const Extents& sources, const Extents& targets) const {
  const Type type = builder_.type_of(value);
  if (sources.empty()) return builder_.broadcast_to(builder_.scalar(type.dtype, 0), type.shape);
  return send(kPermute, value, {{"sources", to_shape(sources)}, {"targets", to_shape(targets)}});
}

// A sum to which the others give -0, which unlike +0 changes no float.
Value Team::broadcast(Value value, int64_t root) const {
  if (size() == 1) return value;
  const Value position = size_as(builder_, DType::U32, coordinate_of(axes_));
  const Value is_root = with_number(builder_, "eq", position, static_cast<double>(root));
  const Value nothing = builder_.scalar(builder_.type_of(value).dtype, -0.0);
  return all_reduce(builder_.op("select", {is_root, value, nothing}), Reducer::Sum);
}

Value Team::send(const OpDef& op, Value value, Attrs attrs) const {
  if (size() == 1) return value;
  attrs["over"] = group_over(manual_.mesh, axes_);
  attrs["reason"] = reason_;
  return builder_.add(manual_.is_per_device() ? op : *manual_twin(op), {value},
                      std::move(attrs))[0];
}

}  // namespace meshloom::stablehlo
