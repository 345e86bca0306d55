#include "passes/distributed/collectives/walker.h"

#include <algorithm>

#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {

Walker::Walker(ValueNumbers& numbers, int64_t rank, bool unrolls, const Function& function,
               const Numbers& arguments)
    : numbers_(numbers), rank_(rank), unrolls_(unrolls) {
  enter(function, arguments);
}

bool Walker::is_at_collective() const {
  return !is_done() && stack_.back().next < function().nodes.size() && is_collective(*node().op);
}

bool Walker::step() {
  if (is_done() || fork() || is_at_collective()) return false;
  if (stack_.back().next == function().nodes.size()) {
    leave();
  } else if (is_control_flow(*node().op)) {
    begin_control();
  } else {
    pass(numbers_.of(function(), node(), operands(), rank_));
  }
  return true;
}

Numbers Walker::operands() const {
  return fork() ? stack_.back().state : lookup(stack_.back().values, node().operands);
}

void Walker::pass(const Numbers& results) {
  Frame& frame = stack_.back();
  for (size_t i = 0; i < node().results.size(); ++i) frame.values[node().results[i]] = results[i];
  frame.fork.reset();
  ++frame.next;
}

void Walker::enter(const Function& function, const Numbers& arguments) {
  Frame frame{&function, Numbers(function.values.size())};
  for (size_t i = 0; i < arguments.size(); ++i)
    frame.values[function.params[i].value] = arguments[i];
  stack_.push_back(std::move(frame));
}

void Walker::enter_region(size_t index) {
  const bool is_condition = node().op == &kWhile && index == 0;
  enter(*node().regions[index], stack_.back().state);
  stack_.back().is_condition = is_condition;
}

void Walker::begin_control() {
  Frame& frame = stack_.back();
  frame.state = operands();
  frame.trips = 0;
  const Tensor* selector = node().op == &kCase ? numbers_.known(frame.state[0]) : nullptr;
  if (selector != nullptr) {
    enter_region(std::min<uint64_t>(selector->at(0).to_int(), node().regions.size() - 1));
  } else if (!communicates(node())) {
    pass(numbers_.of(function(), node(), frame.state, rank_));
  } else if (node().op == &kCase) {
    frame.fork = frame.state[0];
  } else {
    begin_trip();
  }
}

void Walker::begin_trip() {
  if (node().op == &kWhile) return enter_region(0);
  Frame& frame = stack_.back();
  const auto& count = std::get<SymInt>(node().attrs.at("count"));
  if (count.is_constant() && frame.trips++ >= count.constant()) {
    pass(frame.state);
  } else if (count.is_constant() && unrolls_) {
    enter_region(0);
  } else {
    frame.fork = numbers_.of("count " + count.str());
  }
}

void Walker::leave() {
  results_ = lookup(stack_.back().values, function().results);
  const bool was_condition = stack_.back().is_condition;
  stack_.pop_back();
  if (is_done()) return;
  if (node().op == &kCase) return pass(results_);
  Frame& frame = stack_.back();
  if (!was_condition) {
    std::ranges::copy(results_, frame.state.begin());
    return begin_trip();
  }
  const Tensor* goes_on = numbers_.known(results_[0]);
  if (goes_on != nullptr && goes_on->at(0).to_int() == 0) {
    pass(frame.state);
  } else if (goes_on != nullptr && unrolls_) {
    enter_region(1);
  } else {
    frame.fork = results_[0];
  }
}

}  // namespace meshloom::distributed
