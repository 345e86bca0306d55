#include "relax_like/ops/rearrange.h"

#include <algorithm>

namespace meshloom {

Value rearrange(Builder& builder, Value value, const Shape& shape, const Extents& order,
                const Shape& result) {
  Extents moving = order;
  std::erase_if(moving, [&](int64_t d) { return shape[d] == 1; });
  if (!std::ranges::is_sorted(moving)) {
    value = builder.op("transpose", {builder.reshape(value, shape)}, {{"perm", to_shape(order)}});
  }
  return builder.reshape(value, result);
}

}  // namespace meshloom
