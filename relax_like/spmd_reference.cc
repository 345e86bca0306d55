#include "relax_like/spmd_reference.h"

#include <algorithm>
#include <array>

#include "tir/interpreter.h"

namespace meshloom {
namespace {

Tensor reduce_all(Reducer reducer, const std::vector<Tensor>& parts) {
  const DType dtype = parts[0].dtype();
  const DType wide = accumulator_of(dtype);
  const tir::Prim prim = tir::combiner_of(reducer, dtype);
  const auto as = [](DType to, Scalar value) {
    return value.dtype == to ? value : tir::evaluate(tir::Prim::Cast, to, std::array{value});
  };
  Tensor result(dtype, parts[0].shape());
  for (int64_t i = 0; i < result.size(); ++i) {
    Scalar total = as(wide, parts[0].at(i));
    for (size_t p = 1; p < parts.size(); ++p) {
      total = tir::evaluate(prim, wide, std::array{total, as(wide, parts[p].at(i))});
    }
    result.set(i, as(dtype, total));
  }
  return result;
}

void copy_chunk(const Tensor& from, int64_t source, const Tensor& to, int64_t target,
                int64_t bytes) {
  std::copy_n(from.data() + source * bytes, bytes, to.data() + target * bytes);
}

}  // namespace

Shards split_into_shards(const Tensor& global, const Sharding& sharding) {
  const runtime::Layout layout = sharding.layout();
  if (sharding.is_replicated()) return Shards(layout.devices, global);
  const Extents shape = layout.shard_shape(global.shape());
  Shards shards;
  for (int64_t rank = 0; rank < layout.devices; ++rank) {
    if (runtime::coordinate(device_axes(sharding.partial), rank) == 0) {
      layout.extract(global, rank, shards.emplace_back(tir::poison(global.dtype(), shape)));
    } else {
      // Adding -0 changes no float, whereas adding 0 changes -0.
      const Scalar nothing = sharding.reducer == Reducer::Sum
                                 ? Scalar::from_double(global.dtype(), -0.0)
                                 : identity_of(sharding.reducer, global.dtype());
      shards.push_back(Tensor::filled(nothing, shape));
    }
  }
  return shards;
}

Tensor join_shards(const Shards& shards, const Sharding& sharding, const Extents& shape) {
  const runtime::Layout layout = sharding.layout();
  const runtime::DeviceAxes partial = device_axes(sharding.partial);
  std::vector<Tensor> parts;
  for (int64_t p = 0; p < runtime::size_of(partial); ++p)
    parts.emplace_back(shards[0].dtype(), shape);
  for (int64_t rank = 0; rank < layout.devices; ++rank) {
    layout.insert(shards[rank], rank, parts[runtime::coordinate(partial, rank)]);
  }
  for (int64_t rank = 0; rank < layout.devices; ++rank) {
    const Tensor agreed = shards[rank].clone();
    layout.extract(parts[runtime::coordinate(partial, rank)], rank, agreed);
    if (agreed != shards[rank]) fail("device {} differs from its replicas in {}", rank, sharding);
  }
  return parts.size() == 1 ? parts[0] : reduce_all(sharding.reducer, parts);
}

Shards exchange(const runtime::Collective& collective, const Shards& inputs, const Extents& shape) {
  using enum runtime::Collective::Kind;
  Shards outputs(inputs.size(), Tensor::filled({collective.dtype, 0}, shape));
  for (const Extents& ranks : collective.groups) {
    std::vector<Tensor> group;
    for (const int64_t rank : ranks) group.push_back(inputs[rank]);
    const int64_t members = std::ssize(group);
    const Tensor total =
        runtime::reduces(collective.kind) ? reduce_all(collective.reducer, group) : group[0];
    for (int64_t me = 0; me < members; ++me) {
      Tensor& out = outputs[ranks[me]];
      switch (collective.kind) {
        case AllReduce:
        case Broadcast: out = total; break;
        case Reduce: out = me == 0 ? total : out; break;
        case Permute: out = me == 1 ? total : out; break;
        case ReduceScatter:
          out = out.clone();
          copy_chunk(total, me, out, 0, out.bytes());
          break;
        case AllGather:
        case AllToAll:
          out = out.clone();
          for (int64_t i = 0; i < members; ++i) {
            copy_chunk(group[i], collective.kind == AllToAll ? me : 0, out, i,
                       out.bytes() / members);
          }
          break;
        case Send:
        case Receive: broken("a send and its receive are no exchange");
      }
    }
  }
  return outputs;
}

}  // namespace meshloom
