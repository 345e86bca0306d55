// The graph builder as an object of the C API.
#pragma once

#include <mutex>

#include "relax_like/builder.h"
#include "relax_like/ffi.h"

namespace meshloom {

// A function under construction, with the meshes and symbols that it may use.
struct Draft {
  std::mutex mutex;
  Module module;
  // A mutator lends its own builder for the time of a visit, and leaves this null in between.
  std::shared_ptr<Builder> builder;
  bool is_nested = false;  // a region or a mutation, whose module belongs to someone else

  // In a mutation: what each value of the old function has become, and the visited node's place.
  const std::vector<Value>* counterparts = nullptr;
  Location location;
};
using DraftPtr = std::shared_ptr<Draft>;

template <>
inline constexpr const char* ffi::kTypeName<DraftPtr> = "Builder";

// Throws an Error unless `function` has values of these numbers.
std::vector<Value> read_values(const std::vector<int64_t>& numbers, const Function& function);

}  // namespace meshloom
