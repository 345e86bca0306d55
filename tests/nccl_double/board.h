// A folder in which the ranks of one NCCL id leave notes for each other, from any process.
#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

namespace nccl_double {

// A use of NCCL that is wrong, or on which the real one would hang.
struct Misuse : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Aborted : std::exception {};

struct Board {
  void post(const std::string& name, const std::string& text) const;
  std::optional<std::string> peek(const std::string& name) const;
  void remove(const std::string& name) const;

  // These two throw Aborted once `aborted` is set.
  std::string await(const std::string& name, const std::atomic<bool>& aborted) const;
  void await_removal(const std::string& name, const std::atomic<bool>& aborted) const;

  std::filesystem::path folder;
};

}  // namespace nccl_double
