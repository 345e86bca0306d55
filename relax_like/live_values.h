// The values of a function that is being interpreted. Each is dropped at its last use.
#pragma once

#include <vector>

#include "relax_like/ir.h"

namespace meshloom {

template <typename T>
class LiveValues {
 public:
  LiveValues(const Function& function, const std::vector<T>& arguments)
      : values_(function.values.size()), uses_(function.use_counts()) {
    for (size_t i = 0; i < arguments.size(); ++i) values_[function.params[i].value] = arguments[i];
  }

  void define(const Node& node, std::vector<T> results) {
    for (size_t i = 0; i < results.size(); ++i) values_[node.results[i]] = std::move(results[i]);
  }

  std::vector<T> take(const std::vector<Value>& list) {
    std::vector<T> taken;
    taken.reserve(list.size());
    for (const Value v : list)
      taken.push_back(--uses_[v] == 0 ? std::move(values_[v]) : values_[v]);
    return taken;
  }

 private:
  std::vector<T> values_;
  std::vector<int> uses_;
};

}  // namespace meshloom
