// A split iterator counts within the shard, so it gets the shard's offset wherever it does not
// index a dimension that is split with it. With i and k split, and k unevenly,
//
//   out[i < 8] = max(k < 5) x[i, k] + f32(i)
//
// becomes, on the device whose shards begin at i0 and k0,
//
//   out[i < 4] = max(k < 3) (k + k0 < 5 ? x[i, k] + f32(i + i0) : -inf)
#include "passes/distributed/local_block.h"

#include <algorithm>
#include <map>
#include <set>

#include "tir/traverse.h"

namespace meshloom::distributed {
namespace {

using tir::Expr;
using Kind = tir::Factor::Kind;

class Localizer {
 public:
  Localizer(const tir::Kernel& kernel, const Split& split, const std::vector<Reach>& reaches,
            const Facts& facts)
      : kernel_(kernel),
        split_(split),
        reaches_(reaches),
        facts_(facts),
        zeroed_(padded_sums(kernel, split, facts)) {
    for (int f = 0; f < std::ssize(split.axes); ++f) {
      const std::string& iter = split.rule->factors[f].iter;
      if (split.axes[f].empty() || iter.empty()) continue;
      factor_of_[iter] = f;
      global_[iter] = SymInt::symbol(iter) + split.offset(f);
    }
  }

  tir::Kernel run() {
    tir::Kernel local = kernel_;
    for (size_t i = 0; i < local.inputs.size(); ++i) {
      local.inputs[i].shape = split_.operand_layout(i).shard_shape(local.inputs[i].shape);
    }
    for (const Reach& reach : reaches_) local.inputs[reach.operand].shape[reach.dim] = reach.width;
    tir::Block block = *kernel_.only_block();
    block.value = localize(block.value);
    const std::vector<Expr> tests =
        shrink(block.iters, [&](int f) { return unsafe_.contains(split_.rule->factors[f].iter); });
    if (!tests.empty()) block.value = guard_result(block.value, tir::all_of(tests));
    local.outputs[0].shape = tir::extents_of(block.iters);
    local.body = {tir::stmt(std::move(block))};
    return local;
  }

 private:
  // Gives split iterators the extent of a shard. Returns the tests that they are not in its
  // padding, for those that need one.
  std::vector<Expr> shrink(std::vector<tir::Iter>& iters,
                           const std::function<bool(int factor)>& needs_test) const {
    std::vector<Expr> tests;
    for (tir::Iter& iter : iters) {
      const auto found = factor_of_.find(iter.name);
      if (found == factor_of_.end()) continue;
      if (split_.is_padded(found->second, facts_) && needs_test(found->second)) {
        tests.push_back(tir::less(global_.at(iter.name), iter.extent));
      }
      iter.extent = split_.chunk(found->second);
    }
    return tests;
  }

  // In a window update the test goes inside the window, so that the block can still run in place.
  Expr guard_result(const Expr& value, const Expr& test) const {
    const auto guard = [&](const Expr& inner) {
      return tir::choose(test, inner, tir::constant(inner.dtype(), 0));
    };
    if (!tir::as_window_update(kernel_)) return guard(value);
    const auto* scope = value.as<tir::Let>();
    const tir::Choose& window = *(scope != nullptr ? scope->body : value).as<tir::Choose>();
    return tir::let(scope != nullptr ? scope->bindings : std::vector<tir::Binding>(),
                    tir::choose(window.condition, guard(window.then), window.otherwise));
  }

  SymInt localize(const SymInt& index) {
    index.collect_symbols(unsafe_);
    return index.substitute(global_);
  }

  Expr localize(const Expr& expr) {
    if (const auto* load = expr.as<tir::Load>()) return localize_load(*load, expr.dtype());
    if (const auto* scope = expr.as<tir::Let>()) {
      // A value read from padding must not become an index, which any let may lead to.
      for (const tir::Binding& binding : scope->bindings) {
        tir::collect_names(binding.value, unsafe_);
      }
    }
    const Expr mapped = tir::map_children(
        expr, [&](const Expr& child) { return localize(child); },
        [&](const SymInt& index) { return localize(index); });
    const auto* reduction = mapped.as<tir::Reduce>();
    return reduction != nullptr ? localize_reduction(*reduction) : mapped;
  }

  Expr localize_reduction(tir::Reduce reduction) const {
    const std::vector<Expr> tests =
        shrink(reduction.iters, [&](int f) { return std::ranges::count(zeroed_, f) == 0; });
    if (!tests.empty()) {
      const Scalar identity = identity_of(reduction.reducer, reduction.body.dtype());
      reduction.body = tir::choose(tir::all_of(tests), reduction.body, tir::constant(identity));
    }
    return tir::reduce(reduction.reducer, reduction.iters, reduction.body);
  }

  Expr localize_load(tir::Load load, DType dtype) {
    const size_t operand = kernel_.input_index(load.buffer);
    const std::vector<int>& dims = split_.rule->operands[operand];
    std::vector<Expr> owned;
    for (size_t d = 0; d < dims.size(); ++d) {
      SymInt& index = load.indices[d];
      if (dims[d] == tir::kNoFactor || split_.axes[dims[d]].empty()) {
        index = localize(index);
      } else if (split_.rule->factors[dims[d]].kind == Kind::Lookup) {
        index = localize(index) - split_.offset(dims[d]);
        owned.push_back(tir::less(-1, index));
        owned.push_back(tir::less(index, split_.chunk(dims[d])));
      }
    }
    for (const Reach& reach : reaches_) {
      if (reach.operand != operand) continue;
      load.indices[reach.dim] = reach.position_of(localize(load.indices[reach.dim]));
    }
    const Expr element = tir::load(load.buffer, dtype, load.indices);
    // Adding -0 changes no float, whereas adding 0 changes -0.
    return owned.empty() ? element
                         : tir::choose(tir::all_of(owned), element, tir::constant(dtype, -0.0));
  }

  const tir::Kernel& kernel_;
  const Split& split_;
  const std::vector<Reach>& reaches_;
  const Facts& facts_;
  const std::vector<int> zeroed_;
  std::map<std::string, int> factor_of_;  // of each split iterator
  std::map<std::string, SymInt> global_;  // and its position in the whole tensor
  std::set<std::string> unsafe_;          // names that could lead out of bounds from the padding
};

}  // namespace

std::vector<int> padded_sums(const tir::Kernel& kernel, const Split& split, const Facts& facts) {
  std::vector<int> factors;
  if (split.find_split(Kind::Reduction) == tir::kNoFactor) return factors;
  const std::optional<tir::Contraction> contraction = tir::as_contraction(kernel);
  for (int f = 0; contraction && f < std::ssize(split.axes); ++f) {
    const std::string& iter = split.rule->factors[f].iter;
    if (split.is_padded(f, facts) &&
        std::ranges::count(contraction->summed, iter, &tir::Iter::name) > 0) {
      factors.push_back(f);
    }
  }
  return factors;
}

tir::Kernel localize(const tir::Kernel& kernel, const Split& split,
                     const std::vector<Reach>& reaches, const Facts& facts) {
  return Localizer(kernel, split, reaches, facts).run();
}

}  // namespace meshloom::distributed
