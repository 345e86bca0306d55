// Evaluates arithmetic on sizes while reading: small integer tensors that follow from constants and
// dimensions. A bool is 0 or 1. As in JAX, arithmetic on symbols is taken not to overflow.
#pragma once

#include <map>
#include <optional>

#include "core/facts.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {

class Folder {
 public:
  explicit Folder(const Facts& facts) : facts_(facts) {}

  // The elements of `result`, which the op of `c` has given.
  std::optional<Shape> fold(const Conversion& c, Value result);

 private:
  std::optional<Shape> elements(const Conversion& c, Value result);
  std::optional<SymInt> element(const Conversion& c, const Shape& x);
  SymInt compare(std::string_view direction, const SymInt& a, const SymInt& b) const;
  std::optional<SymInt> divide(bool quotient, const SymInt& a, const SymInt& b);
  SymInt at_most(const SymInt& a, const SymInt& b) const;
  SymInt differ(const SymInt& a, const SymInt& b) const;
  SymInt both(const SymInt& a, const SymInt& b) const;
  SymInt sign(const SymInt& a) const;
  SymInt select(const SymInt& condition, const SymInt& a, const SymInt& b) const;

  const Facts& facts_;
  std::map<SymInt, SymInt> identities_;  // shorter forms of what a select may give
};

}  // namespace meshloom::stablehlo
