// Axes spread from a dimension to the others of the same factor, and are never taken back. Only
// what is undisputed spreads: in x[model, _] * w[_, model] the rows and the columns of the result
// both claim the axis, so neither gets it, and the choice is left to cost.
#include "passes/distributed/flood.h"

#include <algorithm>
#include <limits>

#include "passes/distributed/axes.h"
#include "passes/distributed/split.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

// Whether every tensor has every factor, as in elementwise ops, transposes and reshapes. Such an op
// costs nothing under any split that its tensors agree on.
bool passes_through(const tir::FactorRule& rule) {
  for (int f = 0; f < std::ssize(rule.factors); ++f) {
    if (rule.factors[f].extent == 1) continue;
    const auto lacks = [&](const std::vector<int>& dims) {
      return std::ranges::count(dims, f) == 0;
    };
    if (rule.factors[f].kind != tir::Factor::Kind::Parallel ||
        std::ranges::any_of(rule.operands, lacks) || std::ranges::any_of(rule.results, lacks)) {
      return false;
    }
  }
  return true;
}

class Flood {
 public:
  Flood(const Function& function, const std::vector<tir::FactorRule>& rules, const MeshPtr& mesh,
        const Facts& facts)
      : function_(function), rules_(rules), facts_(facts) {
    for (const Function::ValueInfo& value : function.values) {
      const Sharding free{mesh, std::vector(value.type.rank(), Sharding::Dim{.open = true})};
      layouts_.push_back(in_pieces(value.type.sharding.value_or(free)));
      layouts_.back().mesh = mesh;
    }
    find_constants();
    keep_annotated_partials();
  }

  std::vector<Sharding> run() {
    std::vector<size_t> simple;
    std::vector<size_t> all;
    for (size_t n = 0; n < rules_.size(); ++n) {
      if (passes_through(rules_[n])) simple.push_back(n);
      all.push_back(n);
    }
    sweep(simple);
    sweep(all);
    return std::move(layouts_);
  }

 private:
  // Every device can compute a constant for itself, so its users need not agree on a layout.
  void find_constants() {
    is_constant_.resize(layouts_.size());
    for (const Node& node : function_.nodes) {
      const bool constant =
          std::ranges::all_of(node.operands, [&](Value value) { return is_constant_[value]; });
      for (const Value value : node.results) {
        is_constant_[value] = constant && !function_.type_of(value).sharding;
      }
    }
  }

  // A value whose only use is to be annotated as partial should not be reduced first.
  void keep_annotated_partials() {
    const std::vector<int> uses = function_.use_counts();
    const std::vector<int> producers = function_.producers();
    for (const Node& node : function_.nodes) {
      if (node.op != &kAnnotateSharding || layouts_[node.results[0]].partial.empty()) continue;
      const Value value = node.operands[0];
      if (uses[value] == 1 && producers[value] >= 0 && !function_.type_of(value).sharding) {
        layouts_[value] = layouts_[node.results[0]];
      }
    }
  }

  void sweep(const std::vector<size_t>& nodes) {
    do {
      changed_ = false;
      for (const size_t n : nodes) spread(n, function_.nodes[n].results, rules_[n].results);
      for (auto n = nodes.rbegin(); n != nodes.rend(); ++n) {
        spread(*n, function_.nodes[*n].operands, rules_[*n].operands);
      }
    } while (changed_);
  }

  // For each factor, the longest list of axes that no tensor of the node contradicts.
  std::vector<Axes> claims_at(size_t n) const {
    const tir::FactorRule& rule = rules_[n];
    std::vector<Axes> claims(rule.factors.size());
    std::vector<size_t> limits(claims.size(), std::numeric_limits<size_t>::max());
    const auto hear = [&](const std::vector<Value>& values, const auto& dims) {
      for (size_t i = 0; i < values.size(); ++i) {
        for (size_t d = 0; d < dims[i].size(); ++d) {
          const int f = dims[i][d];
          if (f == tir::kNoFactor || rule.factors[f].extent == 1) continue;
          const Axes& axes = layouts_[values[i]].dims[d].axes;
          const size_t shared = common_length(axes, claims[f]);
          if (shared == claims[f].size()) {
            claims[f] = axes;
          } else if (shared < axes.size()) {
            limits[f] = std::min(limits[f], shared);
          }
        }
      }
    };
    hear(function_.nodes[n].operands, rule.operands);
    hear(function_.nodes[n].results, rule.results);
    for (size_t f = 0; f < claims.size(); ++f) {
      claims[f].resize(std::min(claims[f].size(), limits[f]));
      claims[f] = usable_prefix(rule.factors[f], claims[f], facts_);
    }
    return claims;
  }

  void spread(size_t n, const std::vector<Value>& values,
              const std::vector<std::vector<int>>& dims) {
    const std::vector<Axes> claims = claims_at(n);
    for (size_t i = 0; i < values.size(); ++i) {
      if (!is_constant_[values[i]]) extend(layouts_[values[i]], dims[i], claims);
    }
  }

  void extend(Sharding& layout, const std::vector<int>& dims, const std::vector<Axes>& claims) {
    for (size_t d = 0; d < dims.size(); ++d) {
      Sharding::Dim& dim = layout.dims[d];
      if (!dim.open || dims[d] == tir::kNoFactor || !starts_with(claims[dims[d]], dim.axes))
        continue;
      for (const Axis& axis : after(claims[dims[d]], dim.axes.size())) {
        const auto is_rival = [&](int f) {
          return f != tir::kNoFactor && f != dims[d] && conflicts(claims[f], axis);
        };
        if (!layout.can_take(axis) || std::ranges::any_of(dims, is_rival)) break;
        dim.axes.push_back(axis);
        changed_ = true;
      }
    }
  }

  const Function& function_;
  const std::vector<tir::FactorRule>& rules_;
  const Facts& facts_;
  std::vector<Sharding> layouts_;
  std::vector<bool> is_constant_;
  bool changed_ = false;
};

}  // namespace

std::vector<Sharding> flood(const Function& function, const std::vector<tir::FactorRule>& rules,
                            const MeshPtr& mesh, const Facts& facts) {
  return Flood(function, rules, mesh, facts).run();
}

}  // namespace meshloom::distributed
