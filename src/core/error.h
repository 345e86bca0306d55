// Source locations and the two kinds of failure: the user's and ours.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "core/format.h"

namespace meshloom {

struct Location {
  std::shared_ptr<const std::string> file;
  int line = 0;
  int column = 0;

  bool known() const { return file != nullptr; }
  std::string str() const;  // "file:line:column", or "" when unknown
};

// Bad input, or something missing from the machine. The text begins with the location, if known.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}
  Error(const Location& where, const std::string& message);

  bool located() const { return located_; }

 private:
  bool located_ = false;
};

// A broken invariant: a fault in meshloom.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_at(const Location& where, fmt::format_string<Args...> format,
                          Args&&... args) {
  throw Error(where, fmt::format(format, std::forward<Args>(args)...));
}

// Throws an InternalError: `invariant` does not hold.
[[noreturn]] void broken(const char* invariant);

inline void ensure(bool holds, const char* invariant) {
  if (!holds) broken(invariant);
}

// Runs `action`, giving the location `where` to an Error that has none.
template <typename Action>
decltype(auto) located_at(const Location& where, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.located() || !where.known()) throw;
    throw Error(where, error.what());
  }
}

}  // namespace meshloom
