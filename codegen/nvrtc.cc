#include "codegen/nvrtc.h"

#include <algorithm>
#include <vector>

#include "codegen/kernel_cache.h"
#include "codegen/nvrtc_library.h"
#include "core/error.h"

namespace meshloom {
namespace {

void check(const Nvrtc& nvrtc, Nvrtc::Status status) {
  if (status != Nvrtc::kSuccess) fail("NVRTC failed: {}", nvrtc.error_string(status));
}

std::string name_and_version(const Nvrtc& nvrtc) {
  int major = 0;
  int minor = 0;
  check(nvrtc, nvrtc.version(&major, &minor));
  return fmt::format("NVRTC {}.{}", major, minor);
}

// NVRTC itself would take "compute_90" too, and then give no cubin.
void check_arch(const Nvrtc& nvrtc, const std::string& arch) {
  int count = 0;
  check(nvrtc, nvrtc.arch_count(&count));
  std::vector<int> numbers(count);
  check(nvrtc, nvrtc.archs(numbers.data()));
  const auto name = [](int number) { return fmt::format("sm_{}", number); };
  // A suffix asks for the features of one architecture, or of one family.
  const auto matches = [&](int number) {
    return arch == name(number) || arch == name(number) + "a" || arch == name(number) + "f";
  };
  if (std::ranges::none_of(numbers, matches)) {
    fail("unknown GPU architecture '{}': {} compiles for {}", arch, name_and_version(nvrtc),
         join(numbers, ", ", name));
  }
}

class Compilation {
 public:
  Compilation(const Nvrtc& nvrtc, const std::string& source) : nvrtc_(nvrtc) {
    check(nvrtc,
          nvrtc.create_program(&program_, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { nvrtc_.destroy_program(&program_); }

  std::string cubin(const std::vector<const char*>& options) const {
    const Nvrtc::Status status =
        nvrtc_.compile(program_, static_cast<int>(options.size()), options.data());
    if (status != Nvrtc::kSuccess) {
      const std::string log = fetch(nvrtc_.log_size, nvrtc_.log);
      fail("NVRTC failed with {}:\n{}", nvrtc_.error_string(status), log.c_str());
    }
    return fetch(nvrtc_.cubin_size, nvrtc_.cubin);
  }

 private:
  std::string fetch(decltype(Nvrtc::log_size) measure, decltype(Nvrtc::log) read) const {
    size_t bytes = 0;
    check(nvrtc_, measure(program_, &bytes));
    std::string output(bytes, '\0');
    check(nvrtc_, read(program_, output.data()));
    return output;
  }

  const Nvrtc& nvrtc_;
  Nvrtc::Program program_ = nullptr;
};

}  // namespace

runtime::Binary compile_cuda(const std::string& source, const std::string& arch) {
  const Nvrtc nvrtc = open_nvrtc();
  check_arch(nvrtc, arch);
  const std::string arch_option = "--gpu-architecture=" + arch;
  const std::vector<const char*> options = {arch_option.c_str(), "--std=c++17", "--fmad=false"};
  const std::string key = fmt::format("{}\n{}\n{}", name_and_version(nvrtc), join(options), source);
  return {cached(key, [&] { return Compilation(nvrtc, source).cubin(options); })};
}

}  // namespace meshloom
