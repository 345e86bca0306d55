// When shards grow by g elements, that of device i starts i * g further on. So each device extends
// its shard by a halo from the next one, and cuts the new shard from that. Shards that shrink take
// their halo from the device before.
#include "passes/distributed/repack.h"

#include <algorithm>

#include "passes/distributed/halo.h"
#include "passes/distributed/shard_ops.h"

namespace meshloom::distributed {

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
  shard = extend_by(builder, shard, {dim, halo, grows, group, reason}, facts);
  const SymInt length = builder.type_of(shard).shape[dim];
  // Only a shard that is all padding could start before the halo.
  const SymInt shift = coordinate_of(axes) * drift;
  const SymInt start = grows ? shift : max(length - own - shift, 0);
  return padded_slice_along(builder, shard, dim, start, chunk, length);
}

}  // namespace meshloom::distributed
