#include "runtime/packed_copies.h"

#include <algorithm>

namespace meshloom::runtime {
namespace {

constexpr size_t kVariantsOfAKey = 4;

}  // namespace

std::shared_ptr<PackedCopy> PackedCopies::request(const std::string& key,
                                                  const std::vector<int64_t>& variant,
                                                  uint64_t call) {
  auto& copies = by_key_[key];
  const auto found = std::ranges::find(copies, variant, &PackedCopy::variant);
  if (found != copies.end()) {
    std::rotate(found, found + 1, copies.end());
  } else {
    if (copies.size() == kVariantsOfAKey) copies.erase(copies.begin());
    copies.push_back(std::make_shared<PackedCopy>(PackedCopy{variant, call}));
  }
  return copies.back();
}

}  // namespace meshloom::runtime
