#include "tir/linearity.h"

#include <algorithm>
#include <map>

#include "tir/traverse.h"

namespace meshloom::tir {
namespace {

// How an expression depends on the pending inputs. The order is that of growing dependence.
enum class Degree : uint8_t { Identity, Constant, Independent, Linear, Other };

class Linearity {
 public:
  Linearity(const Kernel& kernel, Reducer reducer, const std::vector<bool>& pending,
            const std::vector<bool>& is_constant)
      : kernel_(kernel), reducer_(reducer), pending_(pending), is_constant_(is_constant) {}

  Degree of(const Expr& expr) {
    if (const auto* number = expr.as<Constant>()) {
      const bool vanishes =
          number->value.to_double() == identity_of(reducer_, expr.dtype()).to_double();
      return vanishes ? Degree::Identity : Degree::Constant;
    }
    if (const auto* used = expr.as<Variable>()) return lets_.at(used->name);
    if (const auto* scope = expr.as<Let>()) {
      for (const Binding& binding : scope->bindings) lets_[binding.name] = of(binding.value);
      return of(scope->body);
    }
    std::vector<Degree> args;
    bool indexes_by_it = false;
    map_children(
        expr, [&](const Expr& child) { return args.push_back(of(child)), child; },
        [&](const SymInt& index) { return indexes_by_it |= depends(index), index; });
    if (indexes_by_it) return Degree::Other;
    if (const auto* read = expr.as<Load>()) {
      const size_t input = kernel_.input_index(read->buffer);
      return pending_[input]       ? Degree::Linear
             : is_constant_[input] ? Degree::Constant
                                   : Degree::Independent;
    }
    const Degree most = args.empty() ? Degree::Constant : std::ranges::max(args);
    if (most != Degree::Linear) return std::max(most, Degree::Constant);
    return keeps_linear(expr, args) ? Degree::Linear : Degree::Other;
  }

 private:
  static bool is_term(Degree degree) {
    return degree == Degree::Identity || degree == Degree::Linear;
  }

  bool depends(const SymInt& index) const {
    return std::ranges::any_of(lets_, [&](const auto& let) {
      return let.second >= Degree::Linear && index.uses(let.first);
    });
  }

  // Parts may be widened, but not rounded to less than they had.
  bool may_cast(DType from, DType to) const {
    for (size_t i = 0; i < pending_.size(); ++i) {
      const DType given = kernel_.inputs[i].dtype;
      if (pending_[i] && given != to && byte_width(given) >= byte_width(to)) return false;
    }
    return is_float(from) && is_float(to);
  }

  bool keeps_linear(const Expr& expr, const std::vector<Degree>& args) const {
    const auto* apply = expr.as<Apply>();
    if (const auto* reduction = expr.as<Reduce>()) return reduction->reducer == reducer_;
    if (apply == nullptr || apply->prim == Prim::Select) {
      return args[0] < Degree::Linear && is_term(args[1]) && is_term(args[2]);
    }
    if (apply->prim == Prim::Cast) return may_cast(apply->args[0].dtype(), expr.dtype());
    if (apply->prim == combiner_of(reducer_, expr.dtype()))
      return std::ranges::all_of(args, is_term);
    if (reducer_ != Reducer::Sum) return false;
    switch (apply->prim) {
      case Prim::Neg:
      case Prim::Sub: return std::ranges::all_of(args, is_term);
      case Prim::Mul: return std::ranges::count(args, Degree::Linear) == 1;
      case Prim::Div: return is_float(expr.dtype()) && args[1] == Degree::Constant;
      default: return false;
    }
  }

  const Kernel& kernel_;
  Reducer reducer_;
  const std::vector<bool>& pending_;
  const std::vector<bool>& is_constant_;
  std::map<std::string, Degree> lets_;
};

}  // namespace

bool is_linear(const Kernel& kernel, Reducer reducer, const std::vector<bool>& pending,
               const std::vector<bool>& is_constant) {
  const Block* block = kernel.only_block();
  return block != nullptr &&
         Linearity(kernel, reducer, pending, is_constant).of(block->value) == Degree::Linear;
}

std::vector<bool> linear_inputs(const Kernel& kernel, Reducer reducer,
                                const std::vector<bool>& is_constant,
                                std::optional<size_t> including) {
  const size_t count = kernel.inputs.size();
  std::vector<bool> alike(count);
  for (size_t i = 0; i < count; ++i) {
    alike[i] = kernel.inputs[i].dtype == kernel.outputs[0].dtype || i == including;
    std::vector<bool> alone(count);
    alone[i] = true;
    if (including.value_or(i) == i && is_linear(kernel, reducer, alone, is_constant)) return alone;
  }
  return is_linear(kernel, reducer, alike, is_constant) ? alike : std::vector<bool>();
}

}  // namespace meshloom::tir
