// When one process dies, a launcher ends the others with SIGTERM, long before any deadline. So that
// the user still learns where they stood, a waiting thread leaves a line to be printed then.
#pragma once

#include <string>

namespace meshloom::runtime {

// One thread's words are kept at a time, for as long as its object lives.
class LastWords {
 public:
  // Installs the handler, unless the program has one of its own.
  static void enable();

  LastWords() = default;
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords();

  void set(const std::string& line);
};

}  // namespace meshloom::runtime
