#include "tir/access.h"

#include <algorithm>
#include <set>

#include "tir/sliding.h"
#include "tir/traverse.h"

namespace meshloom::tir {
namespace {

std::vector<Load> loads_of(const Expr& value, const std::string& buffer) {
  std::vector<Load> loads;
  walk(value, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    if (read != nullptr && read->buffer == buffer) loads.push_back(*read);
  });
  return loads;
}

class FactorFinder {
 public:
  FactorFinder(const Kernel& kernel, const Block& block) : kernel_(kernel), block_(block) {}

  FactorRule run() {
    rule_.results.emplace_back();
    for (const Iter& iter : block_.iters) {
      rule_.results[0].push_back(add({.iter = iter.name, .extent = iter.extent}));
    }
    if (const Reduce* reduction = as_reduction(block_.value)) {
      for (const Iter& iter : reduction->iters) {
        add({Factor::Kind::Reduction, reduction->reducer, iter.name, iter.extent});
      }
    }
    for (const Buffer& input : kernel_.inputs) rule_.operands.push_back(factors_of(input));
    return rule_;
  }

 private:
  int add(Factor factor) {
    rule_.factors.push_back(std::move(factor));
    return static_cast<int>(rule_.factors.size()) - 1;
  }

  int factor_at(const SymInt& index) const {
    const std::string* name = index.as_symbol();
    if (name == nullptr) return kNoFactor;
    const auto found = std::ranges::find(rule_.factors, *name, &Factor::iter);
    return found == rule_.factors.end() ? kNoFactor
                                        : static_cast<int>(found - rule_.factors.begin());
  }

  std::vector<int> factors_of(const Buffer& input) {
    std::vector<int> factors(input.shape.size(), kNoFactor);
    const std::vector<Load> loads = loads_of(block_.value, input.name);
    // An input that is never read may as well lie as the result does.
    if (loads.empty()) return input.shape == extents_of(block_.iters) ? rule_.results[0] : factors;
    // A diagonal, x[i, i], can be split on one of its dimensions only.
    const auto is_free = [&](int f) {
      return f != kNoFactor && std::ranges::count(factors, f) == 0;
    };
    for (size_t d = 0; d < factors.size(); ++d) {
      const SymInt& index = loads[0].indices[d];
      const int factor = factor_at(index);
      if (is_free(factor) && rule_.factors[factor].extent == input.shape[d] &&
          std::ranges::all_of(loads, [&](const Load& load) { return load.indices[d] == index; })) {
        factors[d] = factor;
      }
    }
    const Load* move = as_move(block_.value);
    const bool is_moved = move != nullptr && move->buffer == input.name && loads.size() == 1;
    for (size_t d = 0; d < factors.size(); ++d) {
      if (factors[d] != kNoFactor || input.shape[d] == 0 || input.shape[d] == 1) continue;
      const std::optional<Sliding> sliding = Sliding::of(kernel_, input, d);
      const int factor = sliding ? factor_at(SymInt::symbol(sliding->iter())) : kNoFactor;
      if (is_free(factor) && rule_.factors[factor].kind != Factor::Kind::Reduction) {
        rule_.factors[factors[d] = factor].kind = Factor::Kind::Shifted;
      } else if (is_moved) {
        factors[d] = add({.kind = Factor::Kind::Lookup, .extent = input.shape[d]});
      }
    }
    return factors;
  }

  const Kernel& kernel_;
  const Block& block_;
  FactorRule rule_;
};

void split_conjunction(const Expr& condition, std::vector<Expr>& parts) {
  const auto* apply = condition.as<Apply>();
  if (apply == nullptr || apply->prim != Prim::And) return parts.push_back(condition);
  for (const Expr& arg : apply->args) split_conjunction(arg, parts);
}

// Narrows [start, end) by `test`, which must bound exactly one iterator from one side.
bool narrow_box(const Less& test, const std::vector<Iter>& iters,
                std::vector<std::optional<SymInt>>& start,
                std::vector<std::optional<SymInt>>& end) {
  const SymInt margin = test.b - test.a - 1;  // the test is margin >= 0
  const auto is_used = [&](const Iter& iter) { return margin.uses(iter.name); };
  if (std::ranges::count_if(iters, is_used) != 1) return false;
  const auto d = std::ranges::find_if(iters, is_used) - iters.begin();
  const std::optional<SymInt> stride = margin.stride_of(iters[d].name);
  if (stride == SymInt(1) && !start[d]) {
    start[d] = iters[d].index() - margin;
  } else if (stride == SymInt(-1) && !end[d]) {
    end[d] = margin + iters[d].index() + 1;
  } else {
    return false;
  }
  return true;
}

}  // namespace

FactorRule factors_of(const Kernel& kernel) {
  if (const Block* block = kernel.only_block()) return FactorFinder(kernel, *block).run();
  FactorRule rule;
  for (const Buffer& input : kernel.inputs)
    rule.operands.emplace_back(input.shape.size(), kNoFactor);
  for (const Buffer& output : kernel.outputs) {
    rule.results.emplace_back(output.shape.size(), kNoFactor);
  }
  return rule;
}

const Reduce* as_reduction(const Expr& value) {
  const Expr inner = strip_cast(value);
  return (inner.dtype() == accumulator_of(value.dtype()) ? inner : value).as<Reduce>();
}

std::optional<std::set<std::string>> plain_iters(const Load& load, const Buffer& buffer,
                                                 const std::vector<Iter>& iters) {
  std::set<std::string> names;
  for (size_t d = 0; d < load.indices.size(); ++d) {
    if (buffer.shape[d] == 1) continue;
    const std::string* name = load.indices[d].as_symbol();
    if (name == nullptr || std::ranges::count(iters, Iter{*name, buffer.shape[d]}) == 0 ||
        !names.insert(*name).second) {
      return std::nullopt;
    }
  }
  return names;
}

const Load* as_move(const Expr& value) {
  const auto* scope = value.as<Let>();
  return (scope != nullptr ? scope->body : value).as<Load>();
}

SymInt Contraction::flops() const {
  SymInt count = 2;
  for (const auto* iters : {&batch, &lhs_free, &rhs_free, &summed}) {
    count = count * product(extents_of(*iters));
  }
  return count;
}

std::optional<Contraction> as_contraction(const Kernel& kernel) {
  const Block* block = kernel.only_block();
  const Reduce* sum = block != nullptr ? strip_cast(block->value).as<Reduce>() : nullptr;
  const Apply* term = sum != nullptr ? sum->body.as<Apply>() : nullptr;
  if (term == nullptr || sum->reducer != Reducer::Sum || term->prim != Prim::Mul) return {};
  const auto* lhs = strip_cast(term->args[0]).as<Load>();
  const auto* rhs = strip_cast(term->args[1]).as<Load>();
  if (lhs == nullptr || rhs == nullptr) return {};

  std::vector<Iter> iters = block->iters;
  iters.insert(iters.end(), sum->iters.begin(), sum->iters.end());
  const auto left = plain_iters(*lhs, kernel.input(lhs->buffer), iters);
  const auto right = plain_iters(*rhs, kernel.input(rhs->buffer), iters);
  if (!left || !right) return {};

  Contraction found{*lhs, *rhs, sum->body.dtype()};
  for (const Iter& iter : block->iters) {
    if (iter.extent == 1) continue;
    const bool in_left = left->contains(iter.name);
    const bool in_right = right->contains(iter.name);
    if (!in_left && !in_right) return {};
    (in_left && in_right ? found.batch : in_left ? found.lhs_free : found.rhs_free).push_back(iter);
  }
  for (const Iter& iter : sum->iters) {
    if (iter.extent == 1) continue;
    if (!left->contains(iter.name) || !right->contains(iter.name)) return {};
    found.summed.push_back(iter);
  }
  return found;
}

std::optional<WindowUpdate> as_window_update(const Kernel& kernel) {
  const Block* block = kernel.only_block();
  if (block == nullptr) return {};
  const auto* scope = block->value.as<Let>();
  const auto* choice = (scope != nullptr ? scope->body : block->value).as<Choose>();
  const Load* base = choice != nullptr ? choice->otherwise.as<Load>() : nullptr;
  if (base == nullptr || base->indices != indices_of(block->iters) ||
      kernel.input(base->buffer).shape != kernel.outputs[0].shape ||
      loads_of(block->value, base->buffer).size() != 1) {
    return {};
  }

  WindowUpdate update{.base = static_cast<int>(kernel.input_index(base->buffer)),
                      .value = choice->then};
  if (scope != nullptr) update.bindings = scope->bindings;
  std::set<std::string> used;
  for (const Binding& binding : update.bindings) collect_names(binding.value, used);
  if (std::ranges::any_of(block->iters, [&](const Iter& i) { return used.contains(i.name); })) {
    return {};
  }

  std::vector<Expr> tests;
  split_conjunction(choice->condition, tests);
  std::vector<std::optional<SymInt>> start(block->iters.size());
  std::vector<std::optional<SymInt>> end(block->iters.size());
  for (const Expr& test : tests) {
    const auto* bound = test.as<Less>();
    if (bound == nullptr || !narrow_box(*bound, block->iters, start, end)) return {};
  }
  for (size_t d = 0; d < start.size(); ++d) {
    if (start[d].has_value() != end[d].has_value()) return {};
    update.start.push_back(start[d].value_or(0));
    update.size.push_back(max(end[d].value_or(block->iters[d].extent) - update.start[d], 0));
    for (const Binding& binding : update.bindings) {
      if (update.size[d].uses(binding.name)) return {};
    }
  }
  return update;
}

}  // namespace meshloom::tir
