#include "codegen/nvrtc_library.h"

#include <link.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "runtime/settings.h"
#include "runtime/shared_library.h"

namespace meshloom {
namespace {

namespace fs = std::filesystem;
using runtime::SharedLibrary;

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

// The first, empty, leaves the search to the loader.
std::vector<fs::path> candidate_folders() {
  std::vector<fs::path> folders{""};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto root = runtime::environment(variable)) folders.emplace_back(*root + "/lib64");
  }
  folders.insert(folders.end(), {"/usr/local/cuda/lib64", "/opt/cuda/lib64"});
  for (const fs::path& packages : python_package_folders()) {
    folders.insert(folders.end(),
                   {packages / "nvidia/cu13/lib", packages / "nvidia/cuda_nvrtc/lib"});
  }
  return folders;
}

// NVRTC opens its builtins by bare name when it compiles. Outside the loader's path, that finds
// them only if they are loaded already.
void preload_builtins(const fs::path& folder) {
  std::error_code no_folder;
  std::string problem;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, no_folder)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so")) {
      SharedLibrary::open(entry.path(), problem);
    }
  }
}

std::optional<SharedLibrary> open_with_builtins(const fs::path& file, std::string& problem) {
  std::optional<SharedLibrary> library = SharedLibrary::open(file, problem);
  if (library) preload_builtins(file.parent_path());
  return library;
}

SharedLibrary find_library() {
  std::string problem;
  if (const auto file = runtime::environment("MESHLOOM_NVRTC")) {
    if (auto library = open_with_builtins(*file, problem)) return *library;
    fail(
        "cannot open NVRTC at MESHLOOM_NVRTC ({}). Set it to the path of libnvrtc.so, or unset it "
        "and pip install nvidia-cuda-nvrtc",
        problem);
  }
  for (const fs::path& folder : candidate_folders()) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"}) {
      if (auto library = open_with_builtins(folder / name, problem)) return *library;
    }
  }
  fail(
      "cannot find NVRTC, which compiles for the target \"cuda\". Run pip install "
      "nvidia-cuda-nvrtc, install a CUDA toolkit, or set MESHLOOM_NVRTC to the path of "
      "libnvrtc.so. The target \"cuda-sim\" does not need it");
}

}  // namespace

Nvrtc open_nvrtc() {
  const SharedLibrary library = find_library();
  Nvrtc nvrtc{};
  library.bind(nvrtc.error_string, "nvrtcGetErrorString");
  library.bind(nvrtc.version, "nvrtcVersion");
  library.bind(nvrtc.arch_count, "nvrtcGetNumSupportedArchs");
  library.bind(nvrtc.archs, "nvrtcGetSupportedArchs");
  library.bind(nvrtc.create_program, "nvrtcCreateProgram");
  library.bind(nvrtc.destroy_program, "nvrtcDestroyProgram");
  library.bind(nvrtc.compile, "nvrtcCompileProgram");
  library.bind(nvrtc.log_size, "nvrtcGetProgramLogSize");
  library.bind(nvrtc.log, "nvrtcGetProgramLog");
  library.bind(nvrtc.cubin_size, "nvrtcGetCUBINSize");
  library.bind(nvrtc.cubin, "nvrtcGetCUBIN");
  return nvrtc;
}

}  // namespace meshloom
