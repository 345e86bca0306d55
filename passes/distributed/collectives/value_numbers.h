// Numbers the values of per-device code without running it. Two values with one number have the
// same bytes, on whichever devices they lie. Small values that come from no argument are known.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "relax_like/op.h"

namespace meshloom::distributed {

using Number = int;
using Numbers = std::vector<Number>;

class ValueNumbers {
 public:
  Number fresh() { return next_++; }
  // The outcome of some function, which `label` names, of `operands`.
  Number of(const std::string& label, const Numbers& operands = {});
  // The results of a node that does not communicate. The node must outlive this object.
  Numbers of(const Function& function, const Node& node, const Numbers& operands, int64_t rank);

  const Tensor* known(Number number) const;  // null if it is not; of any shape of its size

  // Grows in step with the time that has been spent here.
  int64_t work() const { return work_; }

 private:
  // What a node computes.
  struct Recipe {
    Number name = 0;          // shared by nodes that give the same results on the same operands
    bool is_private = false;  // nothing relates its results to any others
    tir::KernelPtr kernel;
    bool uses_rank = false;
    std::vector<tir::Body> variants;  // the different kernels that the ranks make of it
    std::map<int64_t, int> variant_by_rank;

    int variant(int64_t rank);
  };

  Number of(const Tensor& tensor);
  Recipe& recipe_of(const Function& function, const Node& node);
  Number name_of(const OpCall& call, const Node& node);
  Numbers compute(const OpCall& call, const Recipe& recipe, const Numbers& operands, int64_t rank);

  Number next_ = 0;
  int64_t work_ = 0;
  std::map<std::pair<std::string, Numbers>, Number> labelled_;
  std::map<Number, Tensor> known_;
  std::map<const Node*, Recipe> recipes_;
  std::map<std::string, std::vector<const Node*>> alike_;  // by op and types
  std::map<Numbers, Numbers> results_;                     // by operands, name and variant
};

}  // namespace meshloom::distributed
