// If a halo may be wider than a shard, the devices pass on what they have so far over twice the
// distance, until it is wide enough for any value of the symbols.
#include "passes/distributed/halo.h"

#include "passes/distributed/shard_ops.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

// Each member gets `value` from the one that is `distance` further on, if there is one.
Value fetch(Builder& builder, Value value, int64_t distance, const Halo& halo) {
  const int64_t members = size_of(halo.group.dims[0].axes);
  Shape sources;
  Shape targets;
  for (int64_t target = 0; target < members; ++target) {
    if (target + distance < 0 || target + distance >= members) continue;
    sources.emplace_back(target + distance);
    targets.emplace_back(target);
  }
  return builder.add(kPermute, {value},
                     {{"over", halo.group},
                      {"sources", sources},
                      {"targets", targets},
                      {"reason", halo.reason}})[0];
}

}  // namespace

Value extend_by(Builder& builder, Value shard, const Halo& halo, const Facts& facts) {
  const SymInt own = builder.type_of(shard).shape[halo.dim];
  SymInt length = own;
  for (int64_t reach = 1; reach < size_of(halo.group.dims[0].axes); reach *= 2) {
    if (facts.proves_at_most(own + halo.width, own * reach)) break;
    const SymInt width = min(own * reach * 2, own + halo.width) - length;
    const Value edge = padded_slice_along(builder, shard, halo.dim,
                                          halo.follows ? 0 : length - width, width, length);
    const Value received = fetch(builder, edge, halo.follows ? reach : -reach, halo);
    shard = builder.op("concatenate",
                       {halo.follows ? shard : received, halo.follows ? received : shard},
                       {{"dim", SymInt(halo.dim)}});
    length = length + width;
  }
  return shard;
}

}  // namespace meshloom::distributed
