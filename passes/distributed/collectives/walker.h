// One rank's way through per-device code, on value numbers in place of tensors.
#pragma once

#include <optional>
#include <vector>

#include "passes/distributed/collectives/value_numbers.h"

namespace meshloom::distributed {

// It stops at each collective, and at each fork: a loop or a branch that communicates, and in which
// the way is not known. Unless it `unrolls`, a loop that runs at all is a fork too.
class Walker {
 public:
  Walker(ValueNumbers& numbers, int64_t rank, bool unrolls, const Function& function,
         const Numbers& arguments);

  bool is_done() const { return stack_.empty(); }
  const Numbers& results() const { return results_; }  // once it is done
  bool is_at_collective() const;

  // Takes one step, unless it is done or has stopped.
  bool step();

  // Where it is. At a fork, the operands are those of the next region to run.
  const Function& function() const { return *stack_.back().function; }
  const Node& node() const { return function().nodes[stack_.back().next]; }
  Numbers operands() const;
  // The selector, the first outcome of the condition, or the count. Nothing unless it is at a fork.
  std::optional<Number> fork() const { return is_done() ? std::nullopt : stack_.back().fork; }

  // Goes past the node, with the first of these as its results.
  void pass(const Numbers& results);

 private:
  struct Frame {
    const Function* function;
    Numbers values;
    bool is_condition = false;
    size_t next = 0;
    // Of the loop or branch at `next`:
    Numbers state;
    int64_t trips = 0;
    std::optional<Number> fork;
  };

  void enter(const Function& function, const Numbers& arguments);
  void enter_region(size_t index);
  void leave();
  void begin_control();
  void begin_trip();

  ValueNumbers& numbers_;
  int64_t rank_;
  bool unrolls_;
  std::vector<Frame> stack_;
  Numbers results_;
};

}  // namespace meshloom::distributed
