// PlanMemory gives each intermediate tensor a slot of the arena, in the attribute `slots`. Tensors
// that are never alive together share one. A result that needs no slot, because it is returned or
// computed in place, has -1.
//
// Any later change to the function may spoil a plan, so this is no stage: `compile` always runs it.
#include <algorithm>

#include "passes/memory/storage.h"
#include "passes/pass.h"
#include "relax_like/builder.h"

namespace meshloom {
namespace {

// Sizes are those at the symbols' typical values; the runtime sizes each slot for the real ones.
class Arena {
 public:
  // The free slot that is nearest in size and, among those, the one last used: it is still in
  // cache.
  int take(int64_t bytes) {
    const auto waste = [&](int slot) { return std::abs(sizes_[slot] - bytes); };
    const auto best = std::ranges::min_element(free_.rbegin(), free_.rend(), {}, waste);
    if (best == free_.rend()) {
      sizes_.push_back(bytes);
      return static_cast<int>(sizes_.size()) - 1;
    }
    const int slot = *best;
    free_.erase(std::next(best).base());
    sizes_[slot] = std::max(sizes_[slot], bytes);
    return slot;
  }

  void release(int slot) { free_.push_back(slot); }

 private:
  std::vector<int64_t> sizes_;
  std::vector<int> free_;
};

// Regions draw on the same arena as the function around them. What they return has a slot too.
FunctionPtr plan(const Function& function, const Storage& storage, bool is_region,
                 const Bindings& typical, Arena& arena) {
  std::vector<std::vector<int>> freed_after(storage.end + 1);
  const auto slot_for = [&](Value value) {
    if (storage.owner[value] != value || (storage.is_returned(value) && !is_region)) return -1;
    const int slot = arena.take(function.type_of(value).bytes().evaluate(typical));
    freed_after[storage.last_use[value]].push_back(slot);
    return slot;
  };
  FunctionPtr result = rewrite(
      function,
      [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
        const auto position = &node - function.nodes.data();
        Node planned = node;
        if (std::ranges::count(node.op->attrs, "slots", &AttrSpec::name) > 0) {
          Shape slots;
          for (const Value value : node.results) slots.emplace_back(slot_for(value));
          planned.attrs["slots"] = slots;
        }
        const std::vector<Storage>& inner = storage.regions[position];
        for (size_t i = 0; i < inner.size(); ++i) {
          planned.regions[i] = plan(*node.regions[i], inner[i], true, typical, arena);
        }
        for (const int slot : freed_after[position]) arena.release(slot);
        return builder.copy(function, planned, operands);
      });
  for (const int slot : freed_after.back()) arena.release(slot);
  return result;
}

FunctionPtr plan_memory(const Function& function, const Module& module, const PassContext&) {
  Arena arena;
  return plan(function, Storage(function), false, typical_bindings(module.symbols), arena);
}

const RegisterPass kRegister{{
    .name = "PlanMemory",
    .summary = "Gives each intermediate tensor a slot of the arena, shared when lifetimes allow.",
    .needs = {"LowerTIR"},

    .run = for_each_function(plan_memory),
}};

}  // namespace
}  // namespace meshloom
