// Which elements of a buffer a piece of a kernel touches, and what follows for its loops.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tir/kernel.h"

namespace meshloom::tir {

// The values from `start` to `start + size - 1`.
struct Span {
  SymInt start;
  int64_t size = 1;
};

// One number from the indices of an element, such as the first of them.
using Projection = std::function<SymInt(const std::vector<SymInt>& indices)>;

// A span that covers the projection of each load and store of `buffer` in `body`, and whose start
// uses no name that is bound there. Nothing if there is no access, or no constant size is known.
std::optional<Span> footprint(const Body& body, const std::string& buffer,
                              const Projection& project);

// Whether it is proved that no iteration touches an element that another writes. `buffers` has all
// that are declared outside the loop.
bool has_independent_iterations(const For& loop, const std::map<std::string, Buffer>& buffers);

}  // namespace meshloom::tir
