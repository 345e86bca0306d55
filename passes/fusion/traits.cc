#include "passes/fusion/traits.h"

#include <algorithm>

#include "tir/access.h"
#include "tir/traverse.h"

namespace meshloom {
namespace {

class BlockReader {
 public:
  BlockReader(Traits& traits, const Bindings& typical)
      : traits_(traits), block_(*traits.kernel->only_block()), typical_(typical) {}

  void run() { visit(block_.value, product(tir::extents_of(block_.iters)), false); }

 private:
  // `count` is how often the expression is reached, not counting any guard around it.
  void visit(const tir::Expr& expr, SymInt count, bool guarded) {
    if (const auto* load = expr.as<tir::Load>()) return note(*load, count, guarded);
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
    const std::vector<tir::Buffer>& inputs = traits_.kernel->inputs;
    const auto input = std::ranges::find(inputs, load.buffer, &tir::Buffer::name);
    const SymInt size = product(input->shape);
    // A guard, as in a concatenation, is taken to let each element through once, unless the load
    // leaves out an iterator.
    const bool ignores_an_iter = std::ranges::any_of(block_.iters, [&](const tir::Iter& iter) {
      return iter.extent != 1 && std::ranges::none_of(load.indices, [&](const SymInt& index) {
               return index.uses(iter.name);
             });
    });
    traits_.reads.push_back({
        .operand = static_cast<int>(input - inputs.begin()),
        .aligned = load.indices == tir::indices_of(block_.iters) &&
                   input->shape == tir::extents_of(block_.iters) && count == size,
        .repeated =
            count.evaluate(typical_) > size.evaluate(typical_) && (!guarded || ignores_an_iter),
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
  if (traits.kernel == nullptr || traits.kernel->only_block() == nullptr) return traits;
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
