#include "tir/schedule/nest.h"

#include <algorithm>
#include <set>

#include "tir/rewrite.h"

namespace meshloom::tir {
namespace {

// Replaces each part for which `matches` holds.
Expr replace_parts(const Expr& expr, const std::function<bool(const Expr&)>& matches,
                   const Expr& replacement) {
  if (matches(expr)) return replacement;
  return map_children(
      expr, [&](const Expr& child) { return replace_parts(child, matches, replacement); });
}

// Equal for two expressions that differ only in the names that they bind.
Expr canonical(const Expr& expr) {
  int count = 0;
  return instantiate(expr, {}, [&](const std::string&) { return fmt::format("#{}", count++); });
}

bool has_fixed_range(const Iter& iter) {
  std::set<std::string> names;
  iter.extent.collect_symbols(names);
  return std::ranges::none_of(names, [](const std::string& name) { return name[0] == '%'; });
}

// `lets` gathers the names that a reduction must not use if it is to go before the rest.
std::optional<Expr> find_reduction(const Expr& expr, std::set<std::string>& lets) {
  if (const auto* choice = expr.as<Choose>()) return find_reduction(choice->condition, lets);
  if (const auto* reduction = expr.as<Reduce>()) {
    std::set<std::string> used;
    collect_names(expr, used);
    const bool is_free =
        std::ranges::all_of(reduction->iters, has_fixed_range) &&
        std::ranges::none_of(lets, [&](const std::string& name) { return used.contains(name); });
    return is_free ? std::optional(expr) : std::nullopt;
  }
  if (const auto* scope = expr.as<Let>()) {
    for (const Binding& binding : scope->bindings) lets.insert(binding.name);
  }
  std::optional<Expr> found;
  map_children(expr, [&](const Expr& child) {
    if (!found) found = find_reduction(child, lets);
    return child;
  });
  return found;
}

}  // namespace

Expr Nest::whole_value() const {
  if (!reduction) return value;
  const Expr reduced = reduce(reduction->reducer, reduction->iters, reduction->body);
  const Expr named = variable(total, reduced.dtype());
  int64_t uses = 0;
  walk(value, [&](const Expr& part) { uses += part == named ? 1 : 0; });
  return uses == 1 ? value_given(reduced) : let({{total, reduced}}, value);
}

Expr Nest::value_given(const Expr& replacement) const {
  const Expr named = variable(total, replacement.dtype());
  return replace_parts(value, [&](const Expr& part) { return part == named; }, replacement);
}

std::vector<Loop> Nest::plain_loops() const {
  std::vector<Loop> plain;
  plain.reserve(axes.size());
  for (const Iter& iter : axes) plain.push_back({iter.name});
  if (reduction) {
    for (const Iter& iter : reduction->iters) plain.push_back({iter.name, true});
  }
  return plain;
}

std::map<std::string, SymInt> Nest::extents(const Shape& sizes) const {
  std::map<std::string, SymInt> found;
  for (size_t d = 0; d < axes.size(); ++d) found[axes[d].name] = sizes[d];
  if (reduction) {
    for (const Iter& iter : reduction->iters) found[iter.name] = iter.extent;
  }
  for (const auto& [whole, outer, inner, reduces, factor] : relations) {
    if (factor) {
      found[outer] = ceildiv(found.at(whole), *factor);
      found[inner] = *factor;
    } else {
      // Two empty ranges, such as n - 3, must not multiply to one that is not.
      found[whole] = found.at(outer) * (reduces ? max(found.at(inner), 0) : found.at(inner));
    }
  }
  return found;
}

void Nest::expose_reduction(NameSupply& names) {
  std::set<std::string> lets;
  const std::optional<Expr> found = reduction ? std::nullopt : find_reduction(value, lets);
  if (!found) return;
  reduction = *found->as<Reduce>();
  total = names.fresh("%total");
  const Expr pattern = canonical(*found);
  const auto is_copy = [&](const Expr& part) {
    return part.as<Reduce>() != nullptr && canonical(part) == pattern;
  };
  value = replace_parts(value, is_copy, variable(total, found->dtype()));
  for (const Iter& iter : reduction->iters) loops.push_back({iter.name, true});
}

Nest make_nest(const Buffer& buffer, const Block& block, NameSupply& names) {
  Nest nest{buffer};
  std::map<std::string, SymInt> position;
  for (const Iter& iter : block.iters) {
    position[iter.name] = nest.axes.emplace_back(Iter{names.fresh(iter.name), iter.extent}).index();
  }
  nest.value = instantiate(block.value, position,
                           [&](const std::string& name) { return names.fresh(name); });
  nest.loops = nest.plain_loops();
  nest.expose_reduction(names);
  return nest;
}

int64_t count_loads(const Expr& expr, const std::string& buffer) {
  int64_t count = 0;
  walk(expr, [&](const Expr& part) {
    const auto* read = part.as<Load>();
    if (read != nullptr && read->buffer == buffer) ++count;
  });
  return count;
}

}  // namespace meshloom::tir
