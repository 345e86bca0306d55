#include "relax_like/stablehlo/team.h"

#include <algorithm>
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

Tensor padded_table(const std::vector<Extents>& rows) {
  const int64_t width = std::ssize(std::ranges::max(rows, {}, &Extents::size));
  Tensor table = Tensor::filled(Scalar::from_int(DType::I64, -1), {std::ssize(rows), width});
  for (int64_t r = 0; r < std::ssize(rows); ++r) {
    for (int64_t i = 0; i < std::ssize(rows[r]); ++i) {
      table.set(r * width + i, Scalar::from_int(DType::I64, rows[r][i]));
    }
  }
  return table;
}

}  // namespace

Team::Team(Builder& builder, const Manual& manual, Positions groups, std::string reason)
    : builder_(builder),
      manual_(manual),
      axes_(std::move(groups.axes)),
      rows_(std::move(groups.rows)),
      reason_(std::move(reason)) {
  for (const Axis& axis : axes_) {
    if (!conflicts(manual.axes, axis)) fail("its devices lie along {}, which is not manual", axis);
  }
}

Value Team::stack(Value value, int64_t dim) const {
  Shape part = builder_.type_of(value).shape;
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

Value Team::position() const {
  if (rows_.empty()) return size_as(builder_, DType::I32, coordinate_of(axes_));
  Extents table(size_of(axes_), -1);
  for (const Extents& row : rows_) {
    for (int64_t i = 0; i < std::ssize(row); ++i) table[row[i]] = i;
  }
  return size_as(builder_, DType::I32, pick(coordinate_of(axes_), table));
}

Value Team::all_reduce(Value value, Reducer reducer) const {
  return add(kAllReduce, value, reducing(reducer));
}

Value Team::reduce(Value value, Reducer reducer) const {
  return add(kCollectiveReduce, value, reducing(reducer));
}

Value Team::broadcast(Value value) const { return add(kCollectiveBroadcast, value); }

Value Team::all_gather(Value value, int64_t dim) const {
  if (manual_.is_per_device()) return add(kAllGather, value, {{"dim", SymInt(dim)}});
  return unstack(all_values(value), dim);
}

Value Team::reduce_scatter(Value value, int64_t dim, Reducer reducer) const {
  if (manual_.is_per_device()) {
    return add(kReduceScatter, value, reducing(reducer, {{"dim", SymInt(dim)}}));
  }
  const Value own = add(kReduceScatter, stack(value, dim), reducing(reducer, {{"dim", SymInt(0)}}));
  return builder_.reshape(own, part_of(builder_.type_of(own).shape));
}

Value Team::all_to_all(Value value, int64_t cut, int64_t joined) const {
  if (!manual_.is_per_device()) return unstack(all_parts(value, cut), joined);
  return add(kAllToAll, value, {{"from", SymInt(joined)}, {"to", SymInt(cut)}});
}

Value Team::all_values(Value value) const {
  const Value alone = builder_.reshape(value, inserted(builder_.type_of(value).shape, 0, 1));
  return add(kAllGather, alone, {{"dim", SymInt(0)}});
}

Value Team::all_parts(Value value, int64_t dim) const {
  return add(kAllToAll, stack(value, dim), {{"from", SymInt(0)}, {"to", SymInt(0)}});
}

Value Team::permute(Value value) const {
  const Type type = builder_.type_of(value);
  if (rows_.empty()) return builder_.broadcast_to(builder_.scalar(type.dtype, 0), type.shape);
  return add(kPermute, value, pair_attrs());
}

Attrs Team::pair_attrs() const {
  Shape sources;
  Shape targets;
  for (const Extents& pair : rows_) {
    sources.emplace_back(pair[0]);
    targets.emplace_back(pair[1]);
  }
  return {{"over", group_over(manual_.mesh, axes_)},
          {"sources", sources},
          {"targets", targets},
          {"reason", reason_}};
}

Value Team::add(const OpDef& op, Value value, Attrs attrs) const {
  if (size_of(axes_) == 1) return value;
  if (!rows_.empty() && &op != &kPermute) attrs["groups"] = padded_table(rows_);
  attrs["over"] = group_over(manual_.mesh, axes_);
  attrs["reason"] = reason_;
  return builder_.add(manual_.is_per_device() ? op : *manual_twin(op), {value},
                      std::move(attrs))[0];
}

}  // namespace meshloom::stablehlo
