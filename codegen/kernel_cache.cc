// An entry is a header line, the whole key and the value. Holding the key means that a collision of
// file names is a miss, and never another kernel's code.
#include "codegen/kernel_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <thread>

#include "codegen/files.h"
#include "core/format.h"
#include "runtime/settings.h"

namespace meshloom {
namespace {

namespace fs = std::filesystem;

// FNV-1a.
std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

std::string header_of(std::string_view key, std::string_view value) {
  return fmt::format("meshloom-kernel 1 {:016x} {}\n", key.size(), digest(value));
}

std::optional<fs::path> cache_folder() {
  if (const auto folder = runtime::environment("MESHLOOM_CACHE_DIR")) return *folder;
  // The XDG specification says to ignore a relative path.
  if (const auto base = runtime::environment("XDG_CACHE_HOME"); base && base->front() == '/') {
    return fs::path(*base) / "meshloom";
  }
  if (const auto home = runtime::environment("HOME")) return fs::path(*home) / ".cache/meshloom";
  return std::nullopt;
}

// An entry is code that we will run, so nobody else may have been able to write it.
bool is_private(const fs::path& file) {
  struct stat status{};
  return lstat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> read_entry(const fs::path& file, const std::string& key) {
  if (!is_private(file)) return std::nullopt;
  const std::string entry = read_file(file).value_or("");
  const size_t value_start = header_of(key, "").size() + key.size();
  if (entry.size() < value_start) return std::nullopt;
  std::string value = entry.substr(value_start);
  if (!entry.starts_with(header_of(key, value) + key)) return std::nullopt;
  return value;
}

// Whatever fails here shows when the entry is written.
void create_private_folder(const fs::path& folder) {
  fs::path prefix;
  for (const fs::path& part : folder) mkdir((prefix /= part).c_str(), S_IRWXU);
}

// Readers see the whole entry or none of it.
void write_entry(const fs::path& file, const std::string& key, const std::string& value) {
  std::string draft = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) return;
  close(descriptor);
  if (!write_file(draft, header_of(key, value) + key + value) ||
      rename(draft.c_str(), file.c_str()) != 0) {
    unlink(draft.c_str());
  }
}

// The ranks of a job all want the same entries at once, and one may build for the rest. It only
// saves work, so a lock that cannot be had soon is done without.
class Turn {
 public:
  explicit Turn(const fs::path& entry)
      : path_(entry.string() + ".lock"),
        descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (descriptor_ < 0) return;
    unlink(path_.c_str());
    flock(descriptor_, LOCK_UN);  // closing is not enough after a fork
    close(descriptor_);
  }

 private:
  std::string path_;
  int descriptor_;
};

}  // namespace

std::string cached(const std::string& key, const std::function<std::string()>& build) {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return build();
  const fs::path file = *folder / (digest(key) + ".kernel");
  if (std::optional<std::string> value = read_entry(file, key)) return *value;
  create_private_folder(*folder);
  const Turn turn(file);
  if (std::optional<std::string> value = read_entry(file, key)) return *value;
  std::string value = build();
  write_entry(file, key, value);
  return value;
}

}  // namespace meshloom
