// A condition is taken apart into cases, each a list of margins that are not negative. The last arm
// of `i == 0 ? 0 : x[i - 1]` has the cases {-i - 1} and {i - 1}: the first cannot occur, and the
// second is what the load needs.
#include "tir/compute/bounds.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/facts.h"
#include "tir/traverse.h"

namespace meshloom::tir {
namespace {

using Margins = std::vector<SymInt>;
using Cases = std::vector<Margins>;

constexpr size_t kMaxCases = 64;

Cases both(const Cases& a, const Cases& b) {
  if (a.size() * b.size() > kMaxCases) return a;
  Cases cases;
  for (const Margins& first : a) {
    for (const Margins& second : b) {
      Margins& margins = cases.emplace_back(first);
      margins.insert(margins.end(), second.begin(), second.end());
    }
  }
  return cases;
}

Cases either(Cases a, const Cases& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// The cases in which `condition` has the value `holds`.
Cases cases_of(const Expr& condition, bool holds) {
  if (const auto* test = condition.as<Less>()) {
    return {Margins{holds ? test->b - test->a - 1 : test->a - test->b}};
  }
  const auto* apply = condition.as<Apply>();
  if (apply == nullptr) return {Margins{}};
  if (apply->prim == Prim::Not) return cases_of(apply->args[0], !holds);
  if (apply->prim == Prim::And || apply->prim == Prim::Or) {
    const Cases a = cases_of(apply->args[0], holds);
    const Cases b = cases_of(apply->args[1], holds);
    return (apply->prim == Prim::And) == holds ? both(a, b) : either(a, b);
  }
  const auto* a = apply->args[0].as<Index>();
  const auto* b = apply->args.back().as<Index>();
  if ((apply->prim != Prim::Eq && apply->prim != Prim::Ne) || a == nullptr || b == nullptr) {
    return {Margins{}};
  }
  const SymInt gap = a->value - b->value;
  if ((apply->prim == Prim::Eq) == holds) return {Margins{gap, -gap}};
  return {Margins{gap - 1}, Margins{-gap - 1}};
}

Facts about_symbols(const std::set<std::string>& names) {
  Facts facts;
  for (const std::string& name : names) {
    if (!name.starts_with('%')) facts.assume(name, 1, Symbol::kUnbounded);
  }
  return facts;
}

// The iterators and lets around an expression, and the cases in which it is evaluated.
struct Context {
  std::vector<Iter> iters;
  std::set<std::string> lets;
  Cases cases{Margins{}};
};

class BoundsCheck {
 public:
  BoundsCheck(const Block& block, const std::map<std::string, Shape>& shapes) : shapes_(shapes) {
    std::set<std::string> names;
    collect_names({stmt(block)}, names);
    for (const auto& [buffer, shape] : shapes) {
      for (const SymInt& size : shape) size.collect_symbols(names);
    }
    symbols_ = about_symbols(names);
  }

  void check(const Expr& expr, const Context& context) const {
    if (const auto* choice = expr.as<Choose>()) {
      check(choice->condition, context);
      for (const bool holds : {true, false}) {
        Context arm = context;
        arm.cases = both(context.cases, cases_of(choice->condition, holds));
        check(holds ? choice->then : choice->otherwise, arm);
      }
    } else if (const auto* scope = expr.as<Let>()) {
      Context inner = context;
      for (const Binding& binding : scope->bindings) {
        check(binding.value, inner);
        inner.lets.insert(binding.name);
      }
      check(scope->body, inner);
    } else if (const auto* reduction = expr.as<Reduce>()) {
      Context inner = context;
      for (const Iter& iter : reduction->iters) {
        check_scope(iter.extent, inner);
        inner.iters.push_back(iter);
      }
      check(reduction->body, inner);
    } else {
      map_children(
          expr, [&](const Expr& child) { return check(child, context), child; },
          [&](const SymInt& index) { return check_scope(index, context), index; });
      if (const auto* read = expr.as<Load>()) check(*read, context);
    }
  }

 private:
  static void check_scope(const SymInt& index, const Context& context) {
    std::set<std::string> names;
    index.collect_symbols(names);
    for (const std::string& name : names) {
      if (name.starts_with('%') && !context.lets.contains(name) &&
          std::ranges::count(context.iters, name, &Iter::name) == 0) {
        fail("the axis {} is used outside its reduction or its tensor", name);
      }
    }
  }

  void check(const Load& load, const Context& context) const {
    const Shape& shape = shapes_.at(load.buffer);
    for (size_t d = 0; d < shape.size(); ++d) {
      const SymInt& index = load.indices[d];
      const bool may_be_negative = !proves(index, context);
      if (!may_be_negative && proves(shape[d] - 1 - index, context)) continue;
      fail(
          "{}[{}] may be out of bounds: {} is not known to be {}; guard the load or clamp the "
          "index",
          load.buffer, join(load.indices), index,
          may_be_negative ? "at least 0" : "below " + shape[d].str());
    }
  }

  // Each margin narrows the last iterator that it uses.
  Facts facts_in(const std::vector<Iter>& iters, Margins margins) const {
    Shape lows(iters.size(), 0);
    Shape ends = extents_of(iters);
    for (size_t d = iters.size(); d-- > 0;) {
      std::erase_if(margins, [&](const SymInt& margin) {
        const std::optional<SymInt> stride = margin.stride_of(iters[d].name);
        const int64_t step = stride && stride->is_constant() ? stride->constant() : 0;
        const SymInt rest = margin - step * iters[d].index();
        if (step > 0) lows[d] = max(lows[d], ceildiv(-rest, step));
        if (step < 0) ends[d] = min(ends[d], floordiv(rest, -step) + 1);
        return margin.uses(iters[d].name);
      });
    }
    Facts facts = symbols_;
    for (size_t d = 0; d < iters.size(); ++d) facts.assume(iters[d].name, lows[d], ends[d] - 1);
    return facts;
  }

  // Whether claim >= 0 wherever the context is reached.
  bool proves(const SymInt& claim, const Context& context) const {
    if (std::ranges::count(context.iters, 0, &Iter::extent) > 0) return true;
    const Facts plain = facts_in(context.iters, {});
    if (plain.proves_at_most(0, plain.simplify(claim))) return true;
    return std::ranges::all_of(context.cases, [&](const Margins& margins) {
      const auto settles = [&](const SymInt& margin) {
        return plain.proves_at_most(margin, -1) || plain.proves_at_most(margin, claim);
      };
      return std::ranges::any_of(margins, settles) ||
             facts_in(context.iters, margins).proves_at_most(0, claim);
    });
  }

  const std::map<std::string, Shape>& shapes_;
  Facts symbols_;
};

}  // namespace

bool is_always_positive(const SymInt& value) {
  std::set<std::string> names;
  value.collect_symbols(names);
  return about_symbols(names).proves_at_most(1, value);
}

void check_bounds(const Block& block, const std::map<std::string, Shape>& shapes) {
  BoundsCheck(block, shapes).check(block.value, {block.iters});
}

}  // namespace meshloom::tir
