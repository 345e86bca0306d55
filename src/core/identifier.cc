#include "core/identifier.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"

namespace meshloom {

void check_identifier(const std::string& name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || (name[0] >= '0' && name[0] <= '9') || !std::ranges::all_of(name, allowed)) {
    fail("expected a name of letters, digits and underscores, got \"{}\"", name);
  }
}

}  // namespace meshloom
