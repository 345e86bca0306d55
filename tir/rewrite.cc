#include "tir/rewrite.h"

#include <utility>

#include "tir/traverse.h"

namespace meshloom::tir {

Expr instantiate(const Expr& expr, const std::map<std::string, SymInt>& values,
                 const Namer& namer) {
  if (const auto* used = expr.as<Variable>(); used != nullptr && values.contains(used->name)) {
    return variable(*values.at(used->name).as_symbol(), expr.dtype());
  }
  if (expr.as<Let>() == nullptr && expr.as<Reduce>() == nullptr) {
    return map_children(
        expr, [&](const Expr& child) { return instantiate(child, values, namer); },
        [&](const SymInt& index) { return index.substitute(values); });
  }
  std::map<std::string, SymInt> inner = values;
  const auto rename = [&](std::string& name) {
    std::string fresh = namer(name);
    inner[name] = SymInt::symbol(fresh);
    name = std::move(fresh);
  };
  if (const auto* scope = expr.as<Let>()) {
    std::vector<Binding> bindings = scope->bindings;
    for (Binding& binding : bindings) {
      binding.value = instantiate(binding.value, inner, namer);
      rename(binding.name);
    }
    return let(std::move(bindings), instantiate(scope->body, inner, namer));
  }
  const Reduce& reduction = *expr.as<Reduce>();
  std::vector<Iter> iters = reduction.iters;
  for (Iter& iter : iters) {
    iter.extent = iter.extent.substitute(inner);
    rename(iter.name);
  }
  return reduce(reduction.reducer, std::move(iters), instantiate(reduction.body, inner, namer));
}

Expr map_loads(const Expr& expr, const LoadMap& replace) {
  if (const auto* read = expr.as<Load>()) return replace(expr, *read);
  return map_children(expr, [&](const Expr& child) { return map_loads(child, replace); });
}

Body map_loads(const Body& body, const LoadMap& replace) {
  Body result;
  for (const Stmt& statement : body) {
    result.push_back(map_children(
        statement, [&](const Body& child) { return map_loads(child, replace); },
        [&](const Expr& child) { return map_loads(child, replace); }));
  }
  return result;
}

}  // namespace meshloom::tir
