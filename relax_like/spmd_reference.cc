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

// Calls `copy` with each run of memory of `part` and its place in `whole`, which is made of such
// parts along `dim`.
template <typename Copy>
void pair_runs(const Tensor& whole, const Tensor& part, int64_t index, int64_t dim,
               const Copy& copy) {
  if (part.size() == 0) return;
  const int64_t runs = element_count({part.shape().begin(), part.shape().begin() + dim});
  const int64_t bytes = part.bytes() / runs;
  for (int64_t i = 0; i < runs; ++i) {
    copy(whole.data() + i * (whole.bytes() / runs) + index * bytes, part.data() + i * bytes, bytes);
  }
}

Tensor part_of(const Tensor& whole, int64_t index, int64_t count, int64_t dim) {
  Extents shape = whole.shape();
  shape[dim] /= count;
  Tensor part(whole.dtype(), shape);
  pair_runs(whole, part, index, dim,
            [](std::byte* from, std::byte* to, int64_t bytes) { std::copy_n(from, bytes, to); });
  return part;
}

Tensor concatenated(const Shards& parts, int64_t dim) {
  Extents shape = parts[0].shape();
  shape[dim] *= std::ssize(parts);
  Tensor whole(parts[0].dtype(), shape);
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    pair_runs(whole, parts[i], i, dim,
              [](std::byte* to, std::byte* from, int64_t bytes) { std::copy_n(from, bytes, to); });
  }
  return whole;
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

Shards exchange(const runtime::Collective& collective, const Shards& group, int64_t cut,
                int64_t joined) {
  using enum runtime::Collective::Kind;
  ensure(!runtime::is_in_pairs(collective.kind), "an exchange is among a group");
  const int64_t members = std::ssize(group);
  const Tensor common = runtime::reduces(collective.kind) ? reduce_all(collective.reducer, group)
                        : collective.kind == AllGather    ? concatenated(group, joined)
                                                          : group[0];
  Shards outputs(members, common);
  for (int64_t me = 0; me < members; ++me) {
    if (collective.kind == Reduce && me > 0) {
      outputs[me] = Tensor::filled({common.dtype(), 0}, common.shape());
    } else if (collective.kind == ReduceScatter) {
      outputs[me] = part_of(common, me, members, cut);
    } else if (collective.kind == AllToAll) {
      Shards parts;
      for (const Tensor& given : group) parts.push_back(part_of(given, me, members, cut));
      outputs[me] = concatenated(parts, joined);
    }
  }
  return outputs;
}

}  // namespace meshloom
