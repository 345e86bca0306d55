// Runs a program through the sharding passes, and holds every stage against the unsharded result.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "passes/pass.h"
#include "relax_like/interpreter.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/structural_equal.h"
#include "relax_like/text/parser.h"
#include "relax_like/text/printer.h"
#include "runtime/collective.h"

namespace meshloom::sharding_test {

using Names = std::vector<std::string>;

inline const Names kStages = {"PropagateSharding", "LowerGlobalViewToLocalView",
                              "LegalizeRedistribute", "LowerDistIR"};

inline Module parse(const std::string& text) { return parse_module(text, "test.loom"); }

inline Module after(Module module, const Names& passes) {
  for (const std::string& name : passes) module = run_pass(*pass_named(name), module, {});
  return module;
}

// Small integers, so that most sums are exact in any order. Some indices are out of range.
inline std::vector<Tensor> arguments_for(const Module& module) {
  std::mt19937 random(1);
  std::vector<Tensor> arguments;
  for (const Type& type : module.entry().param_types()) {
    const Tensor tensor(type.dtype, evaluate(type.shape, typical_bindings(module.symbols)));
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const auto draw = static_cast<int64_t>(random() % (is_integer(type.dtype) ? 14 : 6));
      tensor.set(i, Scalar::from_int(type.dtype, type.dtype == DType::Bool ? draw == 0 : draw - 2));
    }
    arguments.push_back(tensor);
  }
  return arguments;
}

inline bool agree(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int64_t i = 0; i < a.size(); ++i) {
    const double x = a.at(i).to_double();
    const double y = b.at(i).to_double();
    if (std::isnan(x) && std::isnan(y)) continue;
    if (x != y && !(std::abs(x - y) <= 1e-3 * (1 + std::abs(y)))) return false;
  }
  return true;
}

// The module after `passes`. After each, it must read back from text and give the same results.
inline Module checked(const std::string& text, const Names& passes = kStages) {
  SCOPED_TRACE(text);
  Module module = parse(text);
  const std::vector<Tensor> arguments = arguments_for(module);
  const std::vector<Tensor> expected = interpret(module, arguments);
  for (const std::string& name : passes) {
    module = after(module, {name});
    const std::string printed = print(module);
    EXPECT_TRUE(structural_equal(parse(printed), module)) << printed;
    EXPECT_TRUE(std::ranges::equal(interpret(module, arguments), expected, agree)) << printed;
    if (testing::Test::HasFailure()) break;
  }
  return module;
}

// Each collective of a lowered module with its group and its operand: `all_reduce x f32[4, 2]`.
inline Names collectives_of(const Module& module) {
  Names found;
  for (const Node& node : module.entry().nodes) {
    if (!is_collective(*node.op)) continue;
    const OpCall call = OpCall::of(module.entry(), node);
    found.push_back(fmt::format("{} {} {}", runtime::name_of(collective_of(call).kind),
                                join(group_axes(call)), call.operands[0]));
  }
  return found;
}

inline Names ops_of(const Module& module) {
  Names names;
  for (const Node& node : module.entry().nodes) names.push_back(node.op->name);
  return names;
}

}  // namespace meshloom::sharding_test
