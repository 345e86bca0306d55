// Evaluates the members of a fusion at any index, as one expression over the fusion's parameters.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "passes/fusion/traits.h"
#include "relax_like/ir.h"
#include "tir/traverse.h"

namespace meshloom {

// A buffer that holds the part of a tensor from `origin` on. An empty origin is all zeros.
struct Slab {
  tir::Buffer buffer;
  std::vector<SymInt> origin;

  std::vector<SymInt> within(std::vector<SymInt> at) const;
};

class Composer {
 public:
  using Indices = std::vector<SymInt>;

  // The root is `fill` wherever `condition` is `hides_if`. Neither of the two needs the hero.
  struct Mask {
    Value condition;
    bool hides_if;
    Value fill;
  };

  // `body` has one result, and `inputs` holds its parameters. Names in the expressions come from
  // `names`. Throws an Error if a member has no single block.
  Composer(const Function& body, std::vector<Slab> inputs, TraitsTable& traits,
           tir::NameSupply& names);

  Value root() const { return body_->results[0]; }
  const Type& type() const { return body_->type_of(root()); }
  const Function& body() const { return *body_; }
  const Traits& traits(Value value) const { return traits_[producers_[value]]; }
  const Node& node(Value value) const { return body_->nodes[producers_[value]]; }

  // The dot or reduction around which loops are arranged: the last one that is needed only at the
  // root's own index. What follows it is its epilogue.
  std::optional<Value> hero() const;
  std::optional<Mask> mask() const;

  // The element of `value` at `at`. A member that is needed twice at one index is computed once.
  tir::Expr element(Value value, const Indices& at);
  // The element of the root at `at`, where the hero has the value `given`.
  tir::Expr epilogue(const Indices& at, const tir::Expr& given);

 private:
  // The lets of one Choose arm or Reduce body, and the elements that they hold.
  struct Scope {
    std::vector<tir::Binding> bindings;
    std::map<std::pair<Value, Indices>, tir::Expr> known;
  };
  // A member whose block is being copied, and what the block's names have become.
  struct Frame {
    Value member;
    std::map<std::string, SymInt> indices;
    std::map<std::string, std::string> variables;
  };

  tir::Expr in_new_scope(const std::function<tir::Expr()>& build);
  tir::Expr compute(Value value, const Indices& at);
  tir::Expr reference(Value value, const Indices& at);
  tir::Expr translate(const tir::Expr& expr, Frame& frame);
  tir::Expr bind(const std::string& hint, const tir::Expr& value);

  FunctionPtr body_;  // with nested fusions opened
  std::vector<int> producers_;
  std::vector<Traits> traits_;
  std::vector<Slab> inputs_;
  tir::NameSupply& names_;
  std::vector<Scope> scopes_;
};

}  // namespace meshloom
