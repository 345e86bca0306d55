#include "codegen/c_compiler.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "codegen/host_compiler.h"
#include "runtime/settings.h"
#include "runtime/thread_pool.h"

namespace meshloom {

std::vector<runtime::Binary> compile_c(const std::vector<std::string>& units) {
  if (units.empty()) return {};
  const HostCompiler compiler = HostCompiler::for_c();
  std::vector<runtime::Binary> binaries(units.size());
  std::vector<std::exception_ptr> failures(units.size());

  // These threads only wait for the compilers, which need the cores.
  runtime::ThreadPool pool(std::min(runtime::thread_count(), static_cast<int>(units.size())),
                           runtime::Occupancy::Oversubscribed);
  std::atomic<size_t> next = 0;
  pool.on_each_thread([&](int /*thread*/) {
    for (size_t i = next++; i < units.size(); i = next++) {
      try {
        binaries[i].image = compiler.shared_object(units[i], {"-std=gnu11"});
      } catch (const std::exception&) {
        failures[i] = std::current_exception();
      }
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return binaries;
}

}  // namespace meshloom
