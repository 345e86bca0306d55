#include "codegen/nvrtc_library.h"

#include <filesystem>
#include <optional>
#include <string>

#include "core/error.h"
#include "runtime/nvidia_folders.h"
#include "runtime/settings.h"
#include "runtime/shared_library.h"

namespace meshloom {
namespace {

namespace fs = std::filesystem;
using runtime::SharedLibrary;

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
  for (const fs::path& folder : runtime::nvidia_folders("cuda_nvrtc")) {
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
