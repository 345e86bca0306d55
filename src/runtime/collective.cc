#include "runtime/collective.h"

#include <array>

namespace meshloom::runtime {

using Kind = Collective::Kind;

std::string_view name_of(Kind kind) {
  constexpr std::array<std::string_view, 5> kNames = {"all_reduce", "all_gather", "reduce_scatter",
                                                      "all_to_all", "collective_permute"};
  return kNames[static_cast<size_t>(kind)];
}

int64_t output_size(const Collective& collective, int64_t input) {
  if (collective.kind == Kind::AllGather) return input * size_of(collective.axes);
  if (collective.kind == Kind::ReduceScatter) return input / size_of(collective.axes);
  return input;
}

double traffic_of(const Collective& collective, int64_t elements) {
  const auto bytes = static_cast<double>(elements * byte_width(collective.dtype));
  const auto n = static_cast<double>(size_of(collective.axes));
  switch (collective.kind) {
    case Kind::AllReduce: return 2 * bytes * (n - 1) / n;
    case Kind::AllGather: return bytes * (n - 1);
    case Kind::ReduceScatter:
    case Kind::AllToAll: return bytes * (n - 1) / n;
    case Kind::Permute: break;
  }
  return bytes;
}

}  // namespace meshloom::runtime
