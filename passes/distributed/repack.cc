// When shards grow by g elements, that of device i starts i * g further on. So each device extends
// its shard by a halo from the next one, and cuts the new shard from that. Shards that shrink take
// their halo from the device before. If a halo may be wider than a shard, the devices pass on what
// they have so far over twice the distance, until it is wide enough for any value of the symbols.
#include "passes/distributed/repack.h"

#include <algorithm>

#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

// Each member gets `value` from the one that is `distance` further on, if there is one.
Value fetch(Builder& builder, Value value, int64_t distance, const Repacking& repacking) {
  const int64_t members = size_of(repacking.group.dims[0].axes);
  Shape sources;
  Shape targets;
  for (int64_t target = 0; target < members; ++target) {
    if (target + distance < 0 || target + distance >= members) continue;
    sources.emplace_back(target + distance);
    targets.emplace_back(target);
  }
  return builder.add(kPermute, {value},
                     {{"over", repacking.group},
                      {"sources", sources},
                      {"targets", targets},
                      {"reason", repacking.reason}})[0];
}

}  // namespace

bool shards_nest(const SymInt& size, int64_t coarse, int64_t fine, const Facts& facts) {
  return coarse == 1 || ceildiv(size, coarse) == ceildiv(size, fine) * (fine / coarse) ||
         facts.proves_multiple(size, fine);
}

int64_t repack_width(int64_t size, int64_t from, int64_t to) {
  if (from == to) return 0;
  const int64_t filled = (size + to - 1) / to;  // new shards that are not all padding
  return std::max((filled - 1) * std::abs(to - from), size - filled * from);
}

Value repack(Builder& builder, Value shard, const Repacking& repacking, const Facts& facts) {
  const auto& [dim, size, group, chunk, grows, reason] = repacking;
  const Axes& axes = group.dims[0].axes;
  const SymInt own = builder.type_of(shard).shape[dim];
  const SymInt drift = grows ? chunk - own : own - chunk;
  const SymInt halo = size.is_constant()
                          ? repack_width(size.constant(), own.constant(), chunk.constant())
                          : drift * (size_of(axes) - 1);
  SymInt length = own;
  for (int64_t reach = 1; reach < size_of(axes); reach *= 2) {
    if (facts.proves_at_most(own + halo, own * reach)) break;
    const SymInt width = min(own * reach * 2, own + halo) - length;
    const Value edge =
        padded_slice_along(builder, shard, dim, grows ? 0 : length - width, width, length);
    const Value received = fetch(builder, edge, grows ? reach : -reach, repacking);
    shard = builder.op("concatenate", {grows ? shard : received, grows ? received : shard},
                       {{"dim", SymInt(dim)}});
    length = length + width;
  }
  // Only a shard that is all padding could start before the halo.
  const SymInt shift = coordinate_of(axes) * drift;
  const SymInt start = grows ? shift : max(length - own - shift, 0);
  return padded_slice_along(builder, shard, dim, start, chunk, length);
}

}  // namespace meshloom::distributed
