// What differs between the lanes of a Vector loop, and whether vectors can express it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tir/kernel.h"

namespace meshloom::source {

// Follows the body of one Vector loop. It must be shown each let statement, in order.
class Lanes {
 public:
  explicit Lanes(tir::Iter iter) : iter_(std::move(iter)) {}

  const tir::Iter& iter() const { return iter_; }
  bool bind(const tir::Binding& binding);  // returns whether it varies
  bool varies(const tir::Expr& expr);
  // No i64 let varies in a loop that is vectorised, so an index varies only through the iterator.
  bool varies(const SymInt& index) const { return index.uses(iter_.name); }

  SymInt in_first_lane(const SymInt& index) const { return index.substitute({{iter_.name, 0}}); }
  std::optional<SymInt> stride(const SymInt& index) const { return index.stride_of(iter_.name); }
  // The v of `index == v * width + lane`, if it is a constant.
  std::optional<int64_t> whole_vector(const SymInt& index, int64_t width) const;

 private:
  tir::Iter iter_;
  std::map<std::string, bool> lets_;
};

// True for a Vector loop of this width in which all that varies has a vector form, and control flow
// is the same in every lane, but for guards: choices that otherwise give one value in all lanes.
bool is_vectorizable(const tir::For& loop, int64_t width);

// True if every store to `buffer` in `scope` is of one whole vector, at a constant place.
bool is_stored_by_vectors(const tir::Buffer& buffer, const tir::Body& scope, int64_t width);

// The index in `cast(index)`, or null for any other expression.
const SymInt* converted_index(const tir::Expr& expr);

}  // namespace meshloom::source
