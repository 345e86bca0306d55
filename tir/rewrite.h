// Rewrites that move an expression to a new place.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "tir/kernel.h"

namespace meshloom::tir {

using Namer = std::function<std::string(const std::string& old_name)>;

// Replaces free symbols by `values`, and gives each name that is bound inside the one that `namer`
// makes. Unlike `substitute`, this captures nothing if those names are fresh.
Expr instantiate(const Expr& expr, const std::map<std::string, SymInt>& values, const Namer& namer);

// Replaces each load, which is an Expr that holds a Load.
using LoadMap = std::function<Expr(const Expr& read, const Load& load)>;
Expr map_loads(const Expr& expr, const LoadMap& replace);
Body map_loads(const Body& body, const LoadMap& replace);

}  // namespace meshloom::tir
