// One spelling for each size.
//
// A program may compute a size in one way while an op infers it in another: `-floordiv(-n, 2)` and
// `floordiv(n + 1, 2)`. Types are compared by structure, so the first spelling has to stand for
// both. Sizes are matched by their values at many points. That is no proof, so each match also
// becomes a requirement, which a call checks.
#pragma once

#include <map>
#include <vector>

#include "relax_like/stablehlo/symbols.h"

namespace meshloom::stablehlo {

class Spellings {
 public:
  explicit Spellings(Symbols& symbols) : symbols_(symbols) {}

  SymInt first_of(const SymInt& size);

 private:
  void choose_points();

  Symbols& symbols_;
  std::vector<Bindings> points_;
  std::map<Extents, SymInt> by_values_;
  std::map<SymInt, SymInt> by_structure_;
};

}  // namespace meshloom::stablehlo
