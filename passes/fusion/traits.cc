#include "passes/fusion/traits.h"

#include <algorithm>

#include "relax_like/ops/softmax_dot.h"
#include "relax_like/structural_equal.h"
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
      traits_.work +=
          static_cast<double>(count.evaluate(typical_)) * tir::info_of(apply->prim).cost;
    }
    if (const auto* reduction = expr.as<tir::Reduce>()) {
      traits_.kind = Traits::Kind::Reduction;
      count = count * product(tir::extents_of(reduction->iters));
      traits_.work += static_cast<double>(count.evaluate(typical_));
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
        .rows = rows_of(load, shape),
    });
  }

  size_t rows_of(const tir::Load& load, const Shape& shape) const {
    const std::vector<size_t> theirs = long_dimensions(shape);
    const std::vector<size_t> ours = long_dimensions(tir::extents_of(block_.iters));
    const auto is_shared = [&](size_t there, size_t here) {
      const tir::Iter& iter = block_.iters[here];
      return shape[there] == iter.extent && load.indices[there] == iter.index();
    };
    return std::ranges::mismatch(theirs, ours, is_shared).in1 - theirs.begin();
  }

  Traits& traits_;
  const tir::Block& block_;
  const Bindings& typical_;
  std::vector<tir::Load> seen_;
};

Traits traits_of(const OpCall& call, const Bindings& typical) {
  Traits traits{.kernel = kernel_of(call)};
  if (&call.op == &kSoftmaxDot) {
    traits.kind = Traits::Kind::Stream;
    traits.reads = {{.operand = 0, .aligned = true}, {.operand = 1, .repeated = true}};
    return traits;
  }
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

uint64_t fingerprint(const OpCall& call) {
  uint64_t hash = 0;
  for (const std::vector<Type>* types : {&call.operands, &call.results}) {
    for (const Type& type : *types) {
      for (const SymInt& size : type.shape) hash = hash * 1000003 + size.constant();
      hash = hash * 31 + static_cast<uint64_t>(type.dtype);
    }
  }
  return hash;
}

}  // namespace

Traits TraitsTable::of(const OpCall& call) {
  constexpr size_t kMaxAlike = 16;
  if (!call.op.compute || !call.regions.empty()) return traits_of(call, typical_);
  std::vector<Entry>& alike = known_[{&call.op, fingerprint(call)}];
  for (const Entry& entry : alike) {
    if (entry.operands == call.operands && entry.results == call.results &&
        structural_equal(entry.attrs, call.attrs)) {
      return entry.traits;
    }
  }
  if (alike.size() == kMaxAlike) alike.pop_back();
  return alike
      .emplace_back(Entry{call.operands, call.results, call.attrs, traits_of(call, typical_)})
      .traits;
}

std::vector<size_t> long_dimensions(const Shape& shape) {
  std::vector<size_t> dimensions;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1) dimensions.push_back(d);
  }
  return dimensions;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace meshloom
