#include "runtime/ffi.h"

#include <numeric>

#include "core/ffi_registry.h"
#include "runtime/sharded_tensor.h"

namespace meshloom {

template <>
struct ffi::Convert<runtime::Argument> {
  static runtime::Argument from(const ffi::Value& value) {
    if (const auto* placed = value.get_if<runtime::ShardedTensorPtr>()) return *placed;
    return held<Tensor>(value, "Tensor or ShardedTensor");
  }
};

namespace runtime {
namespace {

using ExecutablePtr = std::shared_ptr<Executable>;

ffi::Value parameters(const ExecutablePtr& executable) {
  ffi::List list;
  for (const TensorSpec& param : executable->signature().params) {
    list.emplace_back(ffi::List{param.name, std::string(name_of(param.dtype))});
  }
  return list;
}

ffi::Value local_devices(const ExecutablePtr& executable) {
  std::vector<int64_t> ranks(executable->signature().devices);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

ffi::Value place(const ExecutablePtr& executable, int64_t index, const Argument& argument) {
  const int64_t count = std::ssize(executable->signature().params);
  if (index < 0 || index >= count) fail("there is no parameter {} among {}", index, count);
  return ffi::Value::object(executable->place(static_cast<int>(index), argument));
}

ffi::Value call(const ExecutablePtr& executable, const std::vector<Argument>& arguments) {
  ffi::List results;
  for (ShardedTensorPtr& result : executable->call(arguments)) {
    results.push_back(ffi::Value::object(std::move(result)));
  }
  return results;
}

ffi::Value report(const ExecutablePtr& executable) { return executable->report(); }
ffi::Value counters(const ExecutablePtr& executable) { return executable->counters(); }

ffi::Value describe(const ShardedTensorPtr& tensor) {
  return ffi::List{std::string(name_of(tensor->dtype())), tensor->shape(), tensor->shard_bytes()};
}

ffi::Value gather(const ShardedTensorPtr& tensor) { return ffi::Value::object(tensor->gather()); }

const ffi::Register kFunctions[] = {
    {"runtime.parameters", parameters}, {"runtime.local_devices", local_devices},
    {"runtime.place", place},           {"runtime.call", call},
    {"runtime.report", report},         {"runtime.counters", counters},
    {"runtime.describe", describe},     {"runtime.gather", gather},
};

}  // namespace
}  // namespace runtime
}  // namespace meshloom
