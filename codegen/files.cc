#include "codegen/files.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/error.h"
#include "runtime/settings.h"

namespace meshloom {

std::optional<std::string> read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

bool write_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  return !file.fail();
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = runtime::environment("TMPDIR").value_or("/tmp");
  path_ = parent + "/meshloom-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    fail("cannot create a folder in {}: {}. Set TMPDIR to a writable folder", parent,
         std::strerror(errno));
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace meshloom
