// Within a group of dimensions, an axis picks one digit of an element's row-major position. Nothing
// moves if each axis picks the same digit on both sides: [4, 6] on [x=4, y=2] is [24] on [(x, y)].
//
// Otherwise the axes split the major dimension on both sides, so that each shard is one run of
// positions, and the devices exchange the ends in which their runs differ.
#include "passes/distributed/ruled/reshape.h"

#include <algorithm>

#include "passes/distributed/axes.h"
#include "passes/distributed/exchange.h"
#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/reshape.h"

namespace meshloom::distributed {
namespace {

// One side of a group.
struct Side {
  size_t first;  // dimension
  Shape shape;
  std::vector<Axes> axes;

  Side(const Shape& whole, const Sharding& layout, size_t begin, size_t end) : first(begin) {
    for (size_t d = begin; d < end; ++d) {
      shape.push_back(whole[d]);
      axes.push_back(layout.dims[d].axes);
    }
  }

  Axes all_axes() const {
    Axes all;
    for (const Axes& own : axes) all = joined(all, own);
    return all;
  }

  SymInt shard_size() const {
    SymInt size = 1;
    for (size_t d = 0; d < shape.size(); ++d) size = size * ceildiv(shape[d], size_of(axes[d]));
    return size;
  }

  Side with_major(const Axes& major) const {
    Side side = *this;
    side.axes.assign(axes.size(), {});
    side.axes[0] = major;
    return side;
  }

  // Gives `axis` the digit that has `before` values above it, if that is next in some dimension.
  bool place(const Axis& axis, const SymInt& before, const Facts& facts) {
    SymInt major = 1;
    for (size_t d = 0; d < shape.size(); major = major * shape[d++]) {
      const int64_t shards = size_of(axes[d]);
      if (major * shards != before || !facts.proves_multiple(shape[d], shards * axis.size))
        continue;
      axes[d].push_back(axis);
      return true;
    }
    return false;
  }

  // With those axes of `other` that can keep their digits.
  Side following(const Side& other, const Facts& facts) const {
    if (shape == other.shape) return with_major(other.axes[0]);
    Side side = with_major({});
    SymInt major = 1;
    for (size_t d = 0; d < other.shape.size(); major = major * other.shape[d++]) {
      int64_t shards = 1;
      for (const Axis& axis : other.axes[d]) {
        if (!facts.proves_multiple(other.shape[d], shards * axis.size) ||
            !side.place(axis, major * shards, facts))
          break;
        shards *= axis.size;
      }
    }
    return side;
  }

  // With as many of `wanted` as can take the leading digits.
  Side led_by(const Axes& wanted, const Facts& facts) const {
    Side side = with_major({});
    for (const Axis& axis : wanted) {
      if (!side.place(axis, size_of(side.all_axes()), facts)) break;
    }
    return side;
  }

  void write_to(Sharding& layout) const {
    for (size_t d = 0; d < axes.size(); ++d) layout.dims[first + d].axes = axes[d];
  }
};

using Group = std::array<Side, 2>;

std::vector<Group> groups_of(const OpCall& call, const ReshapeLayouts& layouts) {
  const Shape& from = call.operands[0].shape;
  const Shape& to = call.results[0].shape;
  std::vector<Group> groups;
  for (const ReshapeGroup& g : reshape_groups(from, to)) {
    groups.push_back({Side(from, layouts[0], g.from_begin, g.from_end),
                      Side(to, layouts[1], g.to_begin, g.to_end)});
  }
  return groups;
}

ReshapeLayouts unsplit(const OpCall& call, const Sharding& layout) {
  ReshapeLayouts layouts{layout, layout};
  layouts[0].dims.assign(call.operands[0].rank(), {});
  layouts[1].dims.assign(call.results[0].rank(), {});
  return layouts;
}

// The reshape between shards with one dimension for each group.
struct Flat {
  Type shard;
  std::vector<Reach> reaches;
};

Flat flatten(const OpCall& call, const ReshapeLayouts& layouts, const Facts& facts) {
  Flat flat{{call.operands[0].dtype}};
  ReshapeLayouts explained = unsplit(call, layouts[0]);
  for (const auto& [from, to] : groups_of(call, layouts)) {
    flat.shard.shape.push_back(from.shard_size());
    if (to.following(from, facts).axes == to.axes && from.following(to, facts).axes == from.axes) {
      from.write_to(explained[0]);
      to.write_to(explained[1]);
    } else if (const SymInt size = product(from.shape);
               size.is_constant() && !from.axes[0].empty()) {
      from.with_major(from.axes[0]).write_to(explained[0]);
      to.with_major(from.axes[0]).write_to(explained[1]);
      const int64_t width = to.shard_size().constant();
      Reach reach{0, std::ssize(flat.shard.shape) - 1, merged(from.axes[0]), size, width};
      for (int64_t device = 0; device < size_of(reach.axes); ++device) {
        reach.starts.push_back(device * width);
        reach.needed.push_back({device * width, (device + 1) * width});
      }
      flat.reaches.push_back(std::move(reach));
    }
  }
  if (explained != layouts) {
    fail("reshape: the layouts do not fit together: the operand is on {}, and the result on {}",
         merged(layouts[0]), merged(layouts[1]));
  }
  return flat;
}

}  // namespace

std::vector<ReshapeLayouts> reshape_layouts(const OpCall& call, size_t side, const Sharding& layout,
                                            const Facts& facts) {
  ReshapeLayouts given = unsplit(call, layout);
  ReshapeLayouts in_place = given;  // drops the axes that would have to move
  ReshapeLayouts moving = given;    // keeps them all, where it can
  given[side] = layout;
  const auto write = [&](ReshapeLayouts& layouts, const Side& near, const Side& far) {
    near.write_to(layouts[side]);
    far.write_to(layouts[1 - side]);
  };
  for (const Group& group : groups_of(call, given)) {
    const Side far = group[1 - side].following(group[side], facts);
    const Side near = group[side].following(far, facts);
    write(in_place, near, far);
    write(moving, near, far);
    if (near.axes == group[side].axes) continue;
    const Axes all = group[side].all_axes();
    if (near.led_by(all, facts).all_axes() == all && far.led_by(all, facts).all_axes() == all) {
      write(moving, near.led_by(all, facts), far.led_by(all, facts));
    } else if (product(near.shape).is_constant()) {
      write(moving, near.with_major(all), far.with_major(all));
    }
  }
  return {in_place, moving};
}

double bytes_to_reshape(const OpCall& call, const ReshapeLayouts& layouts, const Facts& facts,
                        const Bindings& sizes) {
  const Flat flat = flatten(call, layouts, facts);
  return cost_of_exchange({flat.shard}, flat.reaches, sizes).sent;
}

Value reshape_across_shards(Builder& builder, const OpCall& call, const ReshapeLayouts& layouts,
                            Value shard, const Facts& facts) {
  const Flat flat = flatten(call, layouts, facts);
  if (!flat.reaches.empty()) {
    shard = exchange(builder, {builder.reshape(shard, flat.shard.shape)}, flat.reaches,
                     layouts[0].mesh, "reshape", facts)[0];
  }
  return reshape_shard(builder, shard, call.results[0].shard().shape);
}

}  // namespace meshloom::distributed
