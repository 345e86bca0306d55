#include "passes/fusion/traits.h"

#include <algorithm>

#include "tir/access.h"
#include "tir/traverse.h"

namespace meshloom {
namespace {

bool has_division(const SymInt& index) {
  return std::ranges::any_of(index.terms(), [](const SymInt::Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomPtr& atom) {
      return atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod;
    });
  });
}

// Such a test is part of finding an element, and no arithmetic on it.
bool tests_only_indices(const tir::Expr& expr) {
  const auto* apply = expr.as<tir::Apply>();
  if (apply == nullptr) return expr.as<tir::Less>() != nullptr;
  return apply->prim == tir::Prim::And && std::ranges::all_of(apply->args, tests_only_indices);
}

// Whether each reduction has the same extents wherever it is reached: no triangles.
bool reduces_over_boxes(const tir::Block& block, const Bindings& typical) {
  std::set<std::string> used;
  tir::walk(block.value, [&](const tir::Expr& expr) {
    const auto* reduction = expr.as<tir::Reduce>();
    if (reduction != nullptr) product(tir::extents_of(reduction->iters)).collect_symbols(used);
  });
  return std::ranges::all_of(used, [&](const std::string& name) { return typical.contains(name); });
}

class BlockReader {
 public:
  BlockReader(Traits& traits, const Bindings& typical)
      : traits_(traits), block_(*traits.kernel->only_block()), typical_(typical) {}

  void run() { visit(block_.value, product(tir::extents_of(block_.iters)), false); }

 private:
  // `count` is how often the expression is reached, not counting any guard around it.
  void visit(const tir::Expr& expr, SymInt count, bool guarded) {
    if (const auto* load = expr.as<tir::Load>()) return note(*load, count, guarded);
    if (tests_only_indices(expr)) return;
    if (const auto* apply = expr.as<tir::Apply>();
        apply != nullptr && apply->prim != tir::Prim::Cast) {
      traits_.cost += tir::info_of(apply->prim).cost;
    }
    if (const auto* reduction = expr.as<tir::Reduce>()) {
      traits_.kind = Traits::Kind::Reduction;
      count = count * product(tir::extents_of(reduction->iters));
    }
    guarded = guarded || expr.as<tir::Choose>() != nullptr;
    tir::map_children(expr,
                      [&](const tir::Expr& child) { return visit(child, count, guarded), child; });
  }

  void note(const tir::Load& load, const SymInt& count, bool guarded) {
    if (std::ranges::count(seen_, load) > 0) return;
    seen_.push_back(load);
    const size_t operand = traits_.kernel->input_index(load.buffer);
    const Shape& shape = traits_.kernel->inputs[operand].shape;
    const SymInt size = product(shape);
    // A guard, as in a concatenation, is taken to let each element through once, unless the load
    // leaves out an iterator, or adds two in one index as overlapping windows do.
    const bool ignores_an_iter = std::ranges::any_of(block_.iters, [&](const tir::Iter& iter) {
      return iter.extent != 1 && std::ranges::none_of(load.indices, [&](const SymInt& index) {
               return index.uses(iter.name);
             });
    });
    const bool slides = std::ranges::any_of(load.indices, [&](const SymInt& index) {
      return std::ranges::count_if(
                 block_.iters, [&](const tir::Iter& iter) { return index.uses(iter.name); }) > 1;
    });
    traits_.reads.push_back({
        .operand = static_cast<int>(operand),
        .aligned = load.indices == tir::indices_of(block_.iters) &&
                   shape == tir::extents_of(block_.iters) && count == size,
        .repeated = count.evaluate(typical_) > size.evaluate(typical_) &&
                    (!guarded || ignores_an_iter || slides),
        .divides = std::ranges::any_of(load.indices, has_division),
    });
  }

  Traits& traits_;
  const tir::Block& block_;
  const Bindings& typical_;
  std::vector<tir::Load> seen_;
};

}  // namespace

Traits traits_of(const OpCall& call, const Bindings& typical) {
  Traits traits{.kernel = kernel_of(call)};
  const tir::Block* block = traits.kernel ? traits.kernel->only_block() : nullptr;
  if (block == nullptr || !reduces_over_boxes(*block, typical)) return traits;
  traits.kind = Traits::Kind::Map;
  BlockReader(traits, typical).run();
  if (tir::as_contraction(*traits.kernel)) {
    traits.kind = Traits::Kind::Contraction;
  } else if (const auto update = tir::as_window_update(*traits.kernel)) {
    traits.kind = Traits::Kind::Update;
    traits.base = update->base;
  }
  return traits;
}

}  // namespace meshloom
