// Symbolic integers: tensor dimensions, loop indices and offsets all use this one algebra.
//
// A SymInt is a polynomial in canonical form whose unknowns are atoms: symbols, and the operations
// that do not distribute. So `(n + 1) * 2 == 2 * n + 2`, and the stride of an index is a
// coefficient. What holds only for some values of the symbols is in core/facts.h.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace meshloom {

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;
using Bindings = std::map<std::string, int64_t, std::less<>>;

class SymInt {
 public:
  struct Term {
    int64_t coefficient;
    std::vector<AtomPtr> factors;  // sorted, and not empty
  };

  SymInt() = default;
  SymInt(int64_t value) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  explicit SymInt(AtomPtr atom);
  // The sum of `terms`, in any order, and `constant`.
  SymInt(std::vector<Term> terms, int64_t constant);
  static SymInt symbol(std::string name);

  bool is_constant() const { return terms_ == nullptr; }
  int64_t constant() const { return constant_; }  // the constant term
  const std::vector<Term>& terms() const;
  const Atom* as_atom() const;           // null unless this is exactly one atom
  const std::string* as_symbol() const;  // null unless this is exactly one symbol

  bool uses(std::string_view symbol) const;
  void collect_symbols(std::set<std::string>& symbols) const;
  // The s of `this == s * symbol + rest`, where neither s nor rest uses the symbol.
  std::optional<SymInt> stride_of(std::string_view symbol) const;

  // Rebuilds the polynomial with `replace(atom)` for each of its atoms.
  SymInt map_atoms(const std::function<SymInt(const AtomPtr&)>& replace) const;
  SymInt substitute(const std::map<std::string, SymInt>& values) const;
  // Throws an Error on an unbound symbol, overflow or division by zero.
  int64_t evaluate(const Bindings& bindings) const;

  // As the parser reads it: `2 * n + floordiv(%i, 4) - 1`.
  std::string str() const;

  bool operator==(const SymInt& other) const;
  std::strong_ordering operator<=>(const SymInt& other) const;  // by structure, not by value

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max, Pick };

  Kind kind;
  std::string name;          // the symbol's, or "floordiv", "mod", "min", "max", "pick"
  std::vector<SymInt> args;  // two; for Pick, the position and then the constant entries

  SymInt with_args(const std::vector<SymInt>& new_args) const;
  int64_t apply(int64_t a, int64_t b) const;  // given the values of the first two arguments

  bool operator==(const Atom&) const = default;
  std::strong_ordering operator<=>(const Atom&) const = default;
};

SymInt operator+(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a);
SymInt operator*(const SymInt& a, const SymInt& b);
// A divisor must be positive. Division rounds down, so a remainder is never negative.
SymInt floordiv(const SymInt& a, const SymInt& b);
SymInt ceildiv(const SymInt& a, const SymInt& b);
SymInt mod(const SymInt& a, const SymInt& b);
SymInt min(const SymInt& a, const SymInt& b);
SymInt max(const SymInt& a, const SymInt& b);
// `table[position]`, with the position clamped: how one program gives each device its own offset.
SymInt pick(const SymInt& position, const std::vector<int64_t>& table);

using Shape = std::vector<SymInt>;

Shape to_shape(const Extents& extents);
Extents evaluate(const Shape& shape, const Bindings& bindings);
SymInt product(const Shape& shape);
// The row-major position of `indices`, and its inverse.
SymInt linearize(const std::vector<SymInt>& indices, const Shape& shape);
std::vector<SymInt> delinearize(const SymInt& position, const Shape& shape);

// A dimension that is known only at a call.
struct Symbol {
  static constexpr int64_t kUnbounded = std::numeric_limits<int32_t>::max();

  std::string name;
  int64_t min = 1;
  int64_t max = kUnbounded;
  int64_t multiple = 1;   // every value is a multiple of this
  int64_t typical = 128;  // for costs and reports, once moved into the bounds

  bool operator==(const Symbol&) const = default;
};

// A condition on the symbols, `value <= limit`, that a call must meet.
struct Requirement {
  SymInt value;
  SymInt limit;
  std::string what;  // names the value in a message

  // Throws an Error if the condition fails with these values of the symbols.
  void check(const Bindings& bindings) const;
  bool operator==(const Requirement&) const = default;
};

// The symbol that holds a device's row-major position in the mesh, in per-device code.
inline constexpr const char* kRank = "rank";

// Each symbol at the allowed value nearest its typical one, and the rank at 0.
Bindings typical_bindings(const std::vector<Symbol>& symbols);

}  // namespace meshloom
