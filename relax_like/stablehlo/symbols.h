// What the unknown dimensions of the entry's parameters are.
//
// Each `?` starts as a symbol of its own, and the program's assertions relate them. For the
// parameters f32[2*b] and f32[b], JAX writes what amounts to this:
//
//   assert mod(arg0_dim0, 2) == 0
//   assert floordiv(arg0_dim0, 2) >= 1
//   assert arg1_dim0 == floordiv(arg0_dim0, 2)      which eliminates arg1_dim0
//   b = floordiv(arg0_dim0, 2)                      which makes arg0_dim0 be 2 * b
//
// What was built before such a step has the old symbols, so the program is read again until a
// reading learns nothing. The second one here finds `b >= 1`, and the third is the last.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/facts.h"

namespace meshloom::stablehlo {

class Symbols {
 public:
  void begin_reading();
  bool has_learnt() const { return learnt_; }

  SymInt dimension(const std::string& parameter, size_t d);
  // Makes `name` a symbol with this value, if that can replace one that has no name.
  void name(std::string name, const SymInt& value);

  // These throw an Error if the condition can never hold.
  void require_at_most(const SymInt& value, const SymInt& limit);
  void require_equal(const SymInt& a, const SymInt& b);

  bool empty() const { return entries_.empty(); }
  const Facts& facts() const { return facts_; }
  std::vector<Symbol> symbols() const;  // those that have not been eliminated
  const std::vector<Requirement>& requirements() const { return requirements_; }

 private:
  struct Entry {
    Symbol symbol;
    std::string parameter;  // whose dimension it is; empty if the program named it
  };

  Entry* find(const std::string& name);
  void changed();
  SymInt current(const SymInt& value) const { return value.substitute(eliminated_); }
  bool eliminate(const SymInt& zero);
  bool eliminate_dividend(const SymInt& zero);
  bool tighten(const SymInt& margin);
  std::string describe(const SymInt& value) const;

  std::vector<Entry> entries_;
  std::map<std::string, SymInt> eliminated_;
  Facts facts_;

  bool learnt_ = false;
  std::vector<SymInt> zeros_;
  std::vector<Requirement> requirements_;
};

}  // namespace meshloom::stablehlo
