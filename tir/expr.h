// Scalar expressions of the loop IR. They are immutable, and the factories check types.
//
// Indices are SymInts. Names that a kernel binds (iterators and lets) begin with '%', so they never
// capture a symbol of the module. An i64 let may be used in an index, which is how a gather reads:
//   { let %row = i64(ids[%i])  table[%row, %j] }
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/dtype.h"
#include "core/sym_int.h"
#include "tir/primitive.h"

namespace meshloom::tir {

struct ExprNode;

class Expr {
 public:
  Expr() = default;
  explicit Expr(ExprNode node);

  DType dtype() const;
  const ExprNode& node() const { return *node_; }
  template <typename Kind>
  const Kind* as() const;

  bool same_as(const Expr& other) const { return node_ == other.node_; }
  bool operator==(const Expr& other) const;  // by structure, names included

 private:
  std::shared_ptr<const ExprNode> node_;
};

// Runs from 0 to extent - 1.
struct Iter {
  std::string name;
  SymInt extent;

  SymInt index() const { return SymInt::symbol(name); }
  bool operator==(const Iter&) const = default;
};

struct Constant {
  Scalar value;
  bool operator==(const Constant&) const = default;
};

// The value of a let.
struct Variable {
  std::string name;
  bool operator==(const Variable&) const = default;
};

// An index as an i64 value.
struct Index {
  SymInt value;
  bool operator==(const Index&) const = default;
};

// The comparison a < b of two indices, which analyses can see through.
struct Less {
  SymInt a;
  SymInt b;
  bool operator==(const Less&) const = default;
};

struct Load {
  std::string buffer;
  std::vector<SymInt> indices;
  bool operator==(const Load&) const = default;
};

// Evaluates all its arguments, Prim::Select too.
struct Apply {
  Prim prim;
  std::vector<Expr> args;
  bool operator==(const Apply&) const = default;
};

// Evaluates one arm only, so the condition can guard a load.
struct Choose {
  Expr condition;
  Expr then;
  Expr otherwise;
  bool operator==(const Choose&) const = default;
};

struct Binding {
  std::string name;
  Expr value;
  bool operator==(const Binding&) const = default;
};

// Each binding sees those before it.
struct Let {
  std::vector<Binding> bindings;
  Expr body;
  bool operator==(const Let&) const = default;
};

// Combines `body` over all points of `iters` in an unspecified order, from the reducer's identity.
struct Reduce {
  Reducer reducer;
  std::vector<Iter> iters;
  Expr body;
  bool operator==(const Reduce&) const = default;
};

struct ExprNode {
  DType dtype;
  std::variant<Constant, Variable, Index, Less, Load, Apply, Choose, Let, Reduce> kind;
  bool operator==(const ExprNode&) const = default;
};

inline DType Expr::dtype() const { return node_->dtype; }

template <typename Kind>
const Kind* Expr::as() const {
  return std::get_if<Kind>(&node_->kind);
}

// The factories never simplify, except where they say so: what is parsed is what was printed.
Expr constant(Scalar value);
Expr constant(DType dtype, double value);
Expr variable(std::string name, DType dtype);
Expr index(SymInt value);
Expr less(SymInt a, SymInt b);
Expr load(std::string buffer, DType dtype, std::vector<SymInt> indices);
Expr call(Prim prim, std::vector<Expr> args);  // any but a conversion
Expr cast(DType dtype, Expr value);            // `value` itself if it has that type
Expr bitcast(DType dtype, Expr value);         // likewise; the widths are equal
Expr choose(Expr condition, Expr then, Expr otherwise);
Expr let(std::vector<Binding> bindings, Expr body);                // `body` if there are none
Expr reduce(Reducer reducer, std::vector<Iter> iters, Expr body);  // `body` if there are none
Expr all_of(const std::vector<Expr>& conditions);                  // true if there are none
Expr combine(Reducer reducer, Expr a, Expr b);

// What `expr` casts, or else `expr` itself.
Expr strip_cast(const Expr& expr);

}  // namespace meshloom::tir
