// Reads which devices a collective joins. The text names replicas, partitions or both, and here
// they are ranks: replica * partitions + partition.
#pragma once

#include <vector>

#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {

// `#stablehlo.channel_handle<handle = 1, type = 1>`. Both are 0 if the op has none.
struct Channel {
  int64_t handle = 0;
  int64_t type = 0;
};
Channel read_channel(Lexer& lexer, const Operation& op);

// Whether the op has the attribute, other than as `false`.
bool has_flag(const Operation& op, std::string_view name);

// What the specification allows an op's groups.
struct GroupRules {
  bool has_global_ids = false;  // it takes use_global_device_ids
  bool may_differ = false;      // in size
  bool may_leave_out = false;   // devices
  bool may_be_empty = true;     // for one group of all
};

// The attribute replica_groups, each group in its order.
std::vector<Extents> read_groups(const Conversion& c, const GroupRules& rules);

// The attribute source_target_pairs.
std::vector<Extents> read_pairs(const Conversion& c);
bool has_pairs(Lexer& lexer, const Operation& op);

}  // namespace meshloom::stablehlo
