#include "core/ffi_registry.h"
#include "core/warning.h"

namespace meshloom {
namespace {

ffi::Value on_warning(const std::optional<ffi::Function>& handler) {
  const auto call = [handler](const std::string& text) { (*handler)(ffi::List{text}); };
  set_warning_handler(handler ? std::function(call) : nullptr);
  return {};
}

const ffi::Register kOnWarning{"core.on_warning", on_warning};

}  // namespace
}  // namespace meshloom
