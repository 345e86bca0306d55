// Index expressions as a user writes them, one operator at a time.
//
// In `where(j <= i, 2 * x[i] / n, 0)`, the comparison is of indices, and 2, n and 0 take the type
// of x. So a term stays a number or an index until it meets a value.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tir/kernel.h"

namespace meshloom::tir {

struct Definition;
using DefinitionPtr = std::shared_ptr<const Definition>;

struct Term {
  std::variant<SymInt, double, Expr> form;
  std::vector<DefinitionPtr> reads;
  std::optional<Iter> axis;  // set if the term is just this iterator
  int64_t height = 1;
  int64_t size = 1;  // as a tree, in which a part counts as often as it is used

  // A number or an index takes the type `context`, or else f32 or i64.
  Expr value(std::optional<DType> context = {}) const;
  std::string str() const;
};

// A tensor: a placeholder, or the block that computes it.
struct Definition {
  Buffer buffer;
  std::optional<Block> block;
  std::vector<DefinitionPtr> reads;
};

// Until a kernel is made, each name carries a number that no other has: `%i#7`.
std::string numbered(const std::string& name);
std::string without_numbers(const std::string& text);

Term axis(const std::string& name, const SymInt& extent);
// `op` is a primitive, or `floordiv` or `mod` as in Python, or `where`, which evaluates one arm.
Term apply(const std::string& op, const std::vector<Term>& operands);
Term convert(DType dtype, const Term& term);
// An index that is computed from data is clamped to its dimension.
Term element(const DefinitionPtr& tensor, const std::vector<Term>& indices);
Term reduction(Reducer reducer, const std::vector<Term>& axes, const Term& body);

// The iterators that `axes` are. Throws an Error if one is something else, or is given twice.
std::vector<Iter> iters_of(const std::vector<Term>& axes);

}  // namespace meshloom::tir
