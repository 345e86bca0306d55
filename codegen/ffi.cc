#include "relax_like/ffi.h"
#include "codegen/compile.h"
#include "core/ffi_registry.h"
#include "runtime/ffi.h"

namespace meshloom {
namespace {

ffi::Value compile_module(const Module& module, const std::string& target,
                          const std::optional<std::string>& arch,
                          std::optional<int64_t> vector_bytes) {
  const Compiled compiled = compile(module, {target, arch.value_or(""), vector_bytes.value_or(0)});
  ffi::List sources;
  for (const auto& [kernel, source] : compiled.sources) {
    sources.emplace_back(ffi::List{kernel, source});
  }
  return ffi::List{ffi::Value::object(compiled.executable), sources};
}

const ffi::Register kCompile{"codegen.compile", compile_module};

}  // namespace
}  // namespace meshloom
