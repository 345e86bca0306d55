// Dataflow patterns. Like a function, a pattern is a flat list in dependency order. For
// `exp(x) * x` it is
//   0: Wildcard   1: Apply(exp, [0])   2: Apply(mul, [1, 0])
// A term stands for one value, so one that is used twice asks for the same value twice.
#pragma once

#include <functional>
#include <optional>
#include <variant>
#include <vector>

#include "relax_like/ir.h"

namespace meshloom {

class Pattern {
 public:
  struct Wildcard {};
  // A constant whose elements all have this value, perhaps broadcast.
  struct Number {
    double value;
  };
  // A result of this op, with at least these attributes. Commutative operands match either way.
  struct Apply {
    const OpDef* op;
    std::optional<std::vector<int>> operands;  // none for any
    Attrs attrs;
  };
  // The first choice that lets the whole pattern match.
  struct Either {
    std::vector<int> choices;
  };
  struct Where {
    int term;
    std::function<bool(const FunctionPtr&, Value)> holds;  // asked once `term` has matched
  };
  using Term = std::variant<Wildcard, Number, Apply, Either, Where>;

  // The last term is the root. Throws an Error on a term that could never match, or that uses one
  // that is not before it.
  explicit Pattern(std::vector<Term> terms);

  const std::vector<Term>& terms() const { return terms_; }

 private:
  std::vector<Term> terms_;
};

// The value of each term; none in an alternative that was not taken.
using Match = std::vector<std::optional<Value>>;

class Matcher {
 public:
  explicit Matcher(FunctionPtr function);

  // The first match whose root is a result of `node`.
  std::optional<Match> match(const Pattern& pattern, const Node& node) const;
  // The one value of all the elements, if `value` is a constant or a broadcast or reshape of one.
  std::optional<Scalar> literal(Value value) const;

 private:
  class Search;

  const Node* producer(Value value) const;

  FunctionPtr function_;
  std::vector<int> producers_;
};

}  // namespace meshloom
