// Plugins: shared libraries that add to the registries through the C API.
#include <filesystem>

#include "core/ffi_registry.h"
#include "runtime/shared_library.h"

namespace meshloom::runtime {
namespace {

ffi::Value load_plugin(const std::string& path) {
  if (path.empty()) fail("the path of a plugin is empty");
  std::string problem;
  // With no slash in it, the loader would search for the name instead.
  const auto library = SharedLibrary::open(std::filesystem::path(".") / path, problem);
  if (!library) fail("cannot load the plugin {}", problem);
  decltype(&meshloom_plugin_init) init = nullptr;
  library->bind(init, "meshloom_plugin_init");
  meshloom_fail("it gave no message");
  if (init() != MESHLOOM_OK) fail("the plugin {} failed: {}", path, meshloom_last_error());
  return {};
}

const ffi::Register kLoadPlugin{"runtime.load_plugin", load_plugin};

}  // namespace
}  // namespace meshloom::runtime
