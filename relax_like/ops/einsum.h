#pragma once

#include <string>

namespace meshloom {

// The `spec` of a dot, "ik,kj->ij": a letter for each dimension.
struct Einsum {
  std::string lhs;
  std::string rhs;
  std::string result;

  static Einsum parse(const std::string& text);  // throws an Error
  std::string str() const { return lhs + "," + rhs + "->" + result; }
};

}  // namespace meshloom
