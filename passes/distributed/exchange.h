// Gives each device its views of split operands, sending only the elements that change device.
#pragma once

#include <string>
#include <vector>

#include "passes/distributed/reach.h"
#include "relax_like/builder.h"

namespace meshloom::distributed {

// In per-device code: `shards`, with a view in place of each that has a reach. A view only picks
// from the shard and from what was received, so fusion need not store it. Operands share their
// permutes where their types allow, and one value may be given for several.
std::vector<Value> exchange(Builder& builder, std::vector<Value> shards,
                            const std::vector<Reach>& reaches, const MeshPtr& mesh,
                            const std::string& title, const Facts& facts);

struct ExchangeCost {
  double sent = 0;      // the bytes of all permutes
  double received = 0;  // by the busiest device: what it comes to if other ops fill the gaps
};

// For shards of these types, when the symbols are as in `sizes`.
ExchangeCost cost_of_exchange(std::vector<Type> shards, const std::vector<Reach>& reaches,
                              const Bindings& sizes);

}  // namespace meshloom::distributed
