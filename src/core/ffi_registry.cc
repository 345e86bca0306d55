#include "core/ffi_registry.h"

#include <map>
#include <mutex>

#include "core/suggest.h"

namespace meshloom::ffi {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, Function> functions;
};

// Never destroyed: another thread may still be calling as the process exits.
Registry& registry() {
  static auto* const kRegistry = new Registry;
  return *kRegistry;
}

Value list_functions() { return function_names(); }
const Register kListFunctions{"core.list_functions", list_functions};

}  // namespace

void register_function(const std::string& name, Function function) {
  // The old function dies after the lock is released, since its finalizer may use the registry.
  const std::scoped_lock lock(registry().mutex);
  registry().functions[name].swap(function);
}

Function function_named(const std::string& name) {
  {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().functions.find(name);
    if (found != registry().functions.end()) return found->second;
  }
  fail("there is no function named {}{}", name, suggestion(name, function_names()));
}

std::vector<std::string> function_names() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<std::string> names;
  names.reserve(registry().functions.size());
  for (const auto& [name, function] : registry().functions) names.push_back(name);
  return names;
}

void Arguments::expect(size_t count) const {
  if (values.size() == count) return;
  fail("{}: expected {} argument{}, got {}", function, count, count == 1 ? "" : "s", values.size());
}

}  // namespace meshloom::ffi
