#include "runtime/signature.h"

#include <algorithm>
#include <set>

#include "core/error.h"

namespace meshloom::runtime {
namespace {

[[noreturn]] void reject(const Signature& signature, size_t index, const ArgumentType& argument,
                         const std::string& detail = "") {
  const TensorSpec& param = signature.params[index];
  fail("argument {} ({}): expected {}[{}], got {}[{}]{}", index, param.name, name_of(param.dtype),
       join(param.shape), name_of(argument.dtype), join(argument.shape), detail);
}

// Finds the symbols from the sizes of the arguments, and remembers which argument gave each.
class Solver {
 public:
  Solver(const Signature& signature, const std::vector<ArgumentType>& arguments)
      : signature_(signature), arguments_(arguments) {}

  Bindings solve() {
    // One symbol may unlock another: `n + m` gives m once n is known.
    for (size_t known = -1; known != bindings_.size();) {
      known = bindings_.size();
      for_each_dimension([&](size_t index, size_t d) { solve_dimension(index, d); });
    }
    for (const Symbol& symbol : signature_.symbols) {
      if (!bindings_.contains(symbol.name)) {
        fail("the arguments' shapes do not determine the symbol {}", symbol.name);
      }
    }
    for_each_dimension([&](size_t index, size_t d) { check_dimension(index, d); });
    return bindings_;
  }

 private:
  template <typename Visit>
  void for_each_dimension(const Visit& visit) const {
    for (size_t index = 0; index < arguments_.size(); ++index) {
      for (size_t d = 0; d < arguments_[index].shape.size(); ++d) {
        if (!signature_.params[index].shape[d].is_constant()) visit(index, d);
      }
    }
  }

  void solve_dimension(size_t index, size_t d) {
    const SymInt& size = signature_.params[index].shape[d];
    std::set<std::string> unknown;
    size.collect_symbols(unknown);
    std::erase_if(unknown, [&](const std::string& name) { return bindings_.contains(name); });
    if (unknown.size() != 1) return;
    const std::string& name = *unknown.begin();
    const std::optional<SymInt> stride = size.stride_of(name);
    const int64_t step = stride ? stride->evaluate(bindings_) : 0;
    if (step == 0) return;

    bindings_[name] = 0;
    const int64_t actual = arguments_[index].shape[d];
    const int64_t excess = actual - size.evaluate(bindings_);
    if (excess % step != 0) {
      reject_because(index, fmt::format("no whole {} makes {} equal {}", name, size, actual));
    }
    bindings_[name] = excess / step;
    origins_[name] = index;
    check_bounds(index, name);
  }

  void check_bounds(size_t index, const std::string& name) const {
    const auto symbol = std::ranges::find(signature_.symbols, name, &Symbol::name);
    ensure(symbol != signature_.symbols.end(), "a signature declares the symbols that it uses");
    const int64_t value = bindings_.at(name);
    const auto require = [&](bool holds, const char* relation, int64_t bound) {
      if (holds) return;
      reject_because(index,
                     fmt::format("{} is {}, but must be {} {}", name, value, relation, bound));
    };
    require(value >= symbol->min, "at least", symbol->min);
    require(value <= symbol->max, "at most", symbol->max);
    require(value % symbol->multiple == 0, "a multiple of", symbol->multiple);
  }

  void check_dimension(size_t index, size_t d) const {
    const SymInt& size = signature_.params[index].shape[d];
    if (size.evaluate(bindings_) == arguments_[index].shape[d]) return;
    std::set<std::string> names;
    size.collect_symbols(names);
    reject_because(index, join(names, ", ", [&](const std::string& name) {
                     return fmt::format("{} is {} (from {})", name, bindings_.at(name),
                                        signature_.params[origins_.at(name)].name);
                   }));
  }

  [[noreturn]] void reject_because(size_t index, const std::string& reason) const {
    reject(signature_, index, arguments_[index], ": " + reason);
  }

  const Signature& signature_;
  const std::vector<ArgumentType>& arguments_;
  Bindings bindings_;
  std::map<std::string, size_t> origins_;
};

}  // namespace

Bindings Signature::bind(const std::vector<ArgumentType>& arguments) const {
  if (arguments.size() < params.size()) {
    fail("expected {} argument{}, got {}: the first one missing is {}", params.size(),
         params.size() == 1 ? "" : "s", arguments.size(), params[arguments.size()].name);
  }
  if (arguments.size() > params.size()) {
    fail("expected {} argument{}, got {}", params.size(), params.size() == 1 ? "" : "s",
         arguments.size());
  }
  for (int index = 0; index < std::ssize(params); ++index) check(index, arguments[index]);
  Bindings bindings = Solver(*this, arguments).solve();
  for (const Requirement& requirement : requirements) requirement.check(bindings);
  return bindings;
}

void Signature::check(int index, const ArgumentType& argument) const {
  if (index < 0 || index >= std::ssize(params)) {
    fail("there is no parameter {}: the function has {}", index, params.size());
  }
  const TensorSpec& param = params[index];
  const auto may_be = [](const SymInt& size, int64_t actual) {
    return !size.is_constant() || size.constant() == actual;
  };
  if (argument.dtype != param.dtype || !std::ranges::equal(param.shape, argument.shape, may_be)) {
    reject(*this, index, argument);
  }
}

}  // namespace meshloom::runtime
