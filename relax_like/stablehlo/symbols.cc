#include "relax_like/stablehlo/symbols.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/lexer.h"

namespace meshloom::stablehlo {

void Symbols::begin_reading() {
  learnt_ = false;
  zeros_.clear();
  requirements_.clear();
}

SymInt Symbols::dimension(const std::string& parameter, size_t d) {
  const std::string name = fmt::format("{}_dim{}", parameter, d);
  if (find(name) == nullptr) {
    entries_.push_back({{.name = name, .min = 0}, parameter});
    changed();
  }
  const SymInt size = current(SymInt::symbol(name));
  if (size.terms().size() == 1) tighten(size);
  return size;
}

void Symbols::name(std::string name, const SymInt& value) {
  if (name == kRank) name += '_';
  if (spell(name) != name || find(name) != nullptr) return;
  const SymInt zero = current(value) - SymInt::symbol(name);
  if (!eliminate(zero) && !eliminate_dividend(zero)) return;
  entries_.push_back({{.name = name, .min = 0}, ""});
  changed();
}

void Symbols::require_at_most(const SymInt& value, const SymInt& limit) {
  const SymInt margin = current(limit - value);
  if (facts_.proves_at_most(0, margin)) return;
  if (facts_.proves_at_most(margin, -1)) {
    fail("no sizes make {} at most {}", current(value), current(limit));
  }
  const auto is_same = [&](const Requirement& known) {
    return known.limit - known.value == margin;
  };
  if (tighten(margin) || std::ranges::any_of(requirements_, is_same)) return;
  requirements_.push_back({current(value), current(limit), describe(margin)});
}

void Symbols::require_equal(const SymInt& a, const SymInt& b) {
  const SymInt zero = current(a - b);
  if (facts_.simplify(zero) == 0 || eliminate(zero)) return;
  zeros_.push_back(zero);
  const Atom* atom = zero.as_atom();
  if (atom != nullptr && atom->kind == Atom::Kind::Mod && atom->args[1].is_constant() &&
      atom->args[0].as_symbol() != nullptr) {
    int64_t& multiple = find(*atom->args[0].as_symbol())->symbol.multiple;
    const int64_t divisor = atom->args[1].constant();
    multiple = (SymInt(multiple / std::gcd(multiple, divisor)) * divisor).constant();
    return changed();
  }
  require_at_most(a, b);
  require_at_most(b, a);
}

std::vector<Symbol> Symbols::symbols() const {
  std::vector<Symbol> symbols;
  for (const Entry& entry : entries_) {
    if (!eliminated_.contains(entry.symbol.name)) symbols.push_back(entry.symbol);
  }
  return symbols;
}

Symbols::Entry* Symbols::find(const std::string& name) {
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.symbol.name == name; });
  return found == entries_.end() ? nullptr : &*found;
}

// Eliminated symbols stay among the facts, since the rest of this reading still uses them.
void Symbols::changed() {
  std::vector<Symbol> all;
  for (const Entry& entry : entries_) all.push_back(entry.symbol);
  facts_ = Facts(all);
  learnt_ = true;
}

// Solves `zero == 0` for the last symbol without a name that it holds just once.
bool Symbols::eliminate(const SymInt& zero) {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    const std::string& name = entry->symbol.name;
    if (entry->parameter.empty() || !zero.uses(name)) continue;
    const SymInt stride = zero.stride_of(name).value_or(0);
    if (stride != 1 && stride != -1) continue;
    const SymInt value = SymInt::symbol(name) - zero * stride;
    for (auto& other : eliminated_) other.second = other.second.substitute({{name, value}});
    eliminated_[name] = value;
    learnt_ = true;
    return true;
  }
  return false;
}

// `floordiv(x, k) + rest == 0` is `x + k * rest == 0`, where k is known to divide x.
bool Symbols::eliminate_dividend(const SymInt& zero) {
  return std::ranges::any_of(zero.terms(), [&](const SymInt::Term& term) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.kind != Atom::Kind::FloorDiv) return false;
    const SymInt remainder = mod(atom.args[0], atom.args[1]);
    const auto is_it = [&](const SymInt& known) { return current(known) == remainder; };
    if (facts_.simplify(remainder) != 0 && std::ranges::none_of(zeros_, is_it)) return false;
    const SymInt rest = zero - SymInt({term}, 0);
    return eliminate(term.coefficient * atom.args[0] + atom.args[1] * rest);
  });
}

// Turns `margin >= 0` into a bound, if it is linear in one symbol.
bool Symbols::tighten(const SymInt& margin) {
  if (margin.terms().size() != 1) return false;
  const auto& [slope, factors] = margin.terms()[0];
  if (factors.size() != 1 || factors[0]->kind != Atom::Kind::Symbol) return false;
  Symbol& symbol = find(factors[0]->name)->symbol;
  const Symbol before = symbol;
  const int64_t bound = floordiv(margin.constant(), std::abs(slope)).constant();
  if (slope > 0) symbol.min = std::max(symbol.min, -bound);
  if (slope < 0) symbol.max = std::min(symbol.max, bound);
  if (symbol != before) changed();
  return true;
}

std::string Symbols::describe(const SymInt& value) const {
  std::set<std::string> parameters;
  for (const Entry& entry : entries_) {
    std::set<std::string> used;
    current(SymInt::symbol(entry.symbol.name)).collect_symbols(used);
    const auto matters = [&](const std::string& name) { return value.uses(name); };
    if (!entry.parameter.empty() && std::ranges::any_of(used, matters)) {
      parameters.insert(entry.parameter);
    }
  }
  return "the shape of " + join(parameters, " or ", std::identity());
}

}  // namespace meshloom::stablehlo
