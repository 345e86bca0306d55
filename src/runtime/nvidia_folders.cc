#include "runtime/nvidia_folders.h"

#include <link.h>

#include <algorithm>

#include "runtime/settings.h"

namespace meshloom::runtime {
namespace {

namespace fs = std::filesystem;

// The package folders of the Python that we may be running in, told from the extension modules
// that it has loaded. NumPy's are always among them.
std::vector<fs::path> python_package_folders() {
  std::vector<fs::path> folders;
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    auto& found = *static_cast<std::vector<fs::path>*>(data);
    fs::path prefix;
    for (const fs::path& part : fs::path(object->dlpi_name)) {
      prefix /= part;
      if (part != "site-packages" && part != "dist-packages") continue;
      if (std::ranges::count(found, prefix) == 0) found.push_back(prefix);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &folders);
  return folders;
}

}  // namespace

std::vector<fs::path> nvidia_folders(std::string_view wheel) {
  std::vector<fs::path> folders{""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto root = environment(variable)) folders.emplace_back(*root + "/lib64");
  }
  folders.insert(folders.end(), {"/usr/local/cuda/lib64", "/opt/cuda/lib64"});
  for (const fs::path& packages : python_package_folders()) {
    folders.insert(folders.end(),
                   {packages / "nvidia/cu13/lib", packages / "nvidia" / wheel / "lib"});
  }
  return folders;
}

}  // namespace meshloom::runtime
