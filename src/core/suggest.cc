#include "core/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace meshloom {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view name, const std::vector<std::string>& known) {
  std::string text;
  size_t limit = name.size() / 3 + 1;
  for (const std::string& candidate : known) {
    if (const size_t distance = edit_distance(name, candidate); distance < limit) {
      limit = distance;
      text = "; did you mean " + candidate + "?";
    }
  }
  return text;
}

}  // namespace meshloom
