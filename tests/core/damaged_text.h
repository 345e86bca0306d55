// What the tests of every parser ask about bad input.
#pragma once

#include <gmock/gmock.h>

#include <random>
#include <string>

#include "core/error.h"

namespace meshloom::test {

// The message of the Error that `action` throws, or "" if it throws none.
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

// Cuts `text` short, and deletes, copies and overwrites parts of it. Each time, `parse` must either
// succeed or throw an Error whose every line is located in the file "f".
template <typename Parse>
void expect_located_errors_when_damaged(const std::string& text, const Parse& parse) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 4000; ++trial) {
    std::string damaged = text;
    const size_t at = random() % text.size();
    switch (trial % 5) {
      case 0: damaged.resize(at); break;
      case 1: damaged.erase(at, 1 + random() % 12); break;
      case 2: damaged.insert(at, text.substr(random() % text.size(), 1 + random() % 12)); break;
      case 3: damaged[at] = static_cast<char>(random()); break;
      default:
        damaged[text.find_first_of("0123456789}", at) % text.size()] = "01239-"[random() % 6];
    }
    const std::string message = error_of([&] { parse(damaged); });
    if (message.empty()) continue;
    ASSERT_THAT(message + "\n", testing::MatchesRegex("(f:[0-9]+:[0-9]+: [^\n]+\n)+")) << damaged;
  }
}

}  // namespace meshloom::test
