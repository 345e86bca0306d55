// The child-mapping functions that every walk over the loop IR is made from.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "tir/kernel.h"

namespace meshloom::tir {

using ExprMap = std::function<Expr(const Expr&)>;
using IndexMap = std::function<SymInt(const SymInt&)>;
using BodyMap = std::function<Body(const Body&)>;

// Rebuilds one node with its direct children mapped, in order of evaluation. Extents count as
// indices. A missing `on_index` leaves indices alone. An unchanged expression is returned itself.
Expr map_children(const Expr& expr, const ExprMap& on_expr, const IndexMap& on_index = nullptr);
Stmt map_children(const Stmt& statement, const BodyMap& on_body, const ExprMap& on_expr,
                  const IndexMap& on_index = nullptr);

// Calls `action` on every node, parents first.
void walk(const Expr& expr, const std::function<void(const Expr&)>& action);
void walk(const Body& body, const std::function<void(const Stmt&)>& action);
void walk_exprs(const Body& body, const std::function<void(const Expr&)>& action);

// Replaces symbols in every index. None of them may be bound inside.
Expr substitute(const Expr& expr, const std::map<std::string, SymInt>& values);
Body substitute(const Body& body, const std::map<std::string, SymInt>& values);

// Adds every variable and symbol that is used, whether it is bound inside or not.
void collect_names(const Expr& expr, std::set<std::string>& names);
void collect_names(const Body& body, std::set<std::string>& names);

// Hands out names that differ from each other and from the reserved ones.
class NameSupply {
 public:
  void reserve(const std::string& name) { taken_.insert(name); }
  void reserve_all_in(const Kernel& kernel);
  std::string fresh(const std::string& hint);  // `hint` itself, if that is free

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> suffixes_;
};

}  // namespace meshloom::tir
