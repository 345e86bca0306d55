#include "passes/fusion/overwrites.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

class Order {
 public:
  Order(const Function& function, const std::vector<Traits>& traits)
      : function_(function),
        traits_(traits),
        producers_(function.producers()),
        viewed_(viewed_values(function)),
        readers_(function.values.size()),
        nodes_(function.nodes.size()) {
    std::iota(nodes_.begin(), nodes_.end(), 0);
    positions_ = nodes_;
    for (const int i : nodes_) {
      for (const Value operand : function.nodes[i].operands) readers_[operand].push_back(i);
      communicates_.push_back(communicates(function.nodes[i]));
    }
    for (const Value result : function.results) returned_.insert(viewed_[result]);
  }

  std::vector<int> run() && {
    for (int i = 0; i < std::ssize(nodes_); ++i) {
      for (const Value operand : overwritten_by(function_.nodes[i], traits_[i])) {
        const Value base = viewed_[operand];
        if (is_worth_keeping(base)) delay(i, last_read(base, i));
      }
    }
    return std::move(nodes_);
  }

 private:
  // What is returned must be copied anyway. A scalar or a broadcast costs little to make again, and
  // may have readers all over the function.
  bool is_worth_keeping(Value base) const {
    if (returned_.contains(base) || function_.type_of(base).rank() == 0) return false;
    const int producer = producers_[base];
    return producer < 0 || traits_[producer].kind != Traits::Kind::Map ||
           !std::ranges::all_of(traits_[producer].reads, &Traits::Read::repeated);
  }

  // A slice or a transpose is fused into its users, which then read `base` themselves. If another
  // node would overwrite it too, one of the two needs a copy in any order.
  int last_read(Value base, int update) const {
    int last = positions_[update];
    std::set<Value> seen;
    for (std::vector<Value> views{base}; !views.empty();) {
      const Value view = views.back();
      views.pop_back();
      for (const int i : readers_[view]) {
        if (i == update) continue;
        const Node& node = function_.nodes[i];
        if (viewed_[view] == base &&
            std::ranges::count(overwritten_by(node, traits_[i]), view) > 0) {
          return positions_[update];
        }
        last = std::max(last, positions_[i]);
        const bool moves = traits_[i].kind == Traits::Kind::Map && traits_[i].cost == 0;
        if (moves && seen.insert(node.results[0]).second) views.push_back(node.results[0]);
      }
    }
    return last;
  }

  // Of the nodes up to the position `last`, those that do not depend on `update` go before it.
  // Communication depends on all earlier communication.
  void delay(int update, int last) {
    std::set<Value> dependent;
    std::vector<int> delayed;
    bool delays_communication = false;
    int next = positions_[update];
    const auto place = [&](int i) {
      nodes_[next] = i;
      positions_[i] = next++;
    };
    for (int position = next; position <= last; ++position) {
      const int i = nodes_[position];
      const Node& node = function_.nodes[i];
      const auto is_dependent = [&](Value value) { return dependent.contains(value); };
      if (i == update || std::ranges::any_of(node.operands, is_dependent) ||
          (delays_communication && communicates_[i])) {
        delays_communication = delays_communication || communicates_[i];
        dependent.insert(node.results.begin(), node.results.end());
        delayed.push_back(i);
      } else {
        place(i);
      }
    }
    std::ranges::for_each(delayed, place);
  }

  const Function& function_;
  const std::vector<Traits>& traits_;
  std::vector<int> producers_;
  std::vector<Value> viewed_;
  std::vector<std::vector<int>> readers_;  // by value
  std::vector<bool> communicates_;         // by node
  std::set<Value> returned_;
  std::vector<int> nodes_;      // by position
  std::vector<int> positions_;  // by node
};

template <class T>
void permute(std::vector<T>& items, const std::vector<int>& order) {
  std::vector<T> permuted;
  permuted.reserve(order.size());
  for (const int i : order) permuted.push_back(std::move(items[i]));
  items = std::move(permuted);
}

}  // namespace

std::vector<Value> overwritten_by(const Node& node, const Traits& traits) {
  if (traits.kind == Traits::Kind::Update) return {node.operands[traits.base]};
  if (traits.kernel && traits.kernel->updates) return {node.operands[*traits.kernel->updates]};
  if (!is_loop(*node.op)) return {};
  return {node.operands.begin(), node.operands.begin() + std::ssize(node.results)};
}

std::vector<Value> overwritten_in(const Function& function, const Node& node, TraitsTable& traits) {
  if (node.op != &kFusion) return overwritten_by(node, traits.of(OpCall::of(function, node)));
  const Function& body = *node.regions[0];
  if (body.nodes.empty()) return {};
  std::vector<Value> overwritten;
  for (const Value inner : overwritten_in(body, body.nodes.back(), traits)) {
    const auto param = std::ranges::find(body.params, inner, &Param::value);
    if (param != body.params.end())
      overwritten.push_back(node.operands[param - body.params.begin()]);
  }
  return overwritten;
}

std::vector<Value> viewed_values(const Function& function) {
  std::vector<Value> viewed(function.values.size());
  std::iota(viewed.begin(), viewed.end(), 0);
  for (const Node& node : function.nodes) {
    if (node.op == &kReshape) viewed[node.results[0]] = viewed[node.operands[0]];
  }
  return viewed;
}

void delay_overwrites(Function& function, std::vector<Traits>& traits) {
  const std::vector<int> order = Order(function, traits).run();
  permute(function.nodes, order);
  permute(traits, order);
}

}  // namespace meshloom
