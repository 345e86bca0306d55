// A factor rule as users write it, for code that the access analysis cannot read.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "relax_like/ir.h"
#include "tir/access.h"

namespace meshloom {

// "ik,kj->ij sum(k)": a letter for each dimension of the operands and the results, as in einsum.
// A letter may be split if an operand and every result have it, or if it is reduced: each device
// then gives a partial result. Any other letter stays whole, as do `_` and those in `whole(...)`.
// A split is always even, so the code never meets padding.
class WrittenRule {
 public:
  // All of these throw an Error that quotes the rule.
  explicit WrittenRule(std::string text);
  tir::FactorRule factors(const std::vector<Type>& operands,
                          const std::vector<Type>& results) const;
  // Their element type is that of the first operand.
  std::vector<Type> results_for(const std::vector<Type>& operands) const;

 private:
  using Tensors = std::vector<std::string>;

  void read_clause(const std::string& name, const std::string& letters);
  void measure(const Tensors& tensors, const std::vector<Type>& types, const char* role,
               std::map<char, SymInt>& sizes) const;
  [[noreturn]] void refuse(const std::string& why) const;

  std::string text_;
  Tensors operands_;
  Tensors results_;
  std::string whole_;
  std::string reduced_;
  Reducer reducer_ = Reducer::Sum;
};

}  // namespace meshloom
