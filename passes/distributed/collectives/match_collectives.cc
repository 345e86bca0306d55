// MatchCollectives proves that no device waits for ever, or names two that disagree. It marks as
// `direct` the channels on which each send can wait for its receive.
#include <algorithm>

#include "core/warning.h"
#include "passes/distributed/collectives/rehearsal.h"
#include "passes/graph/inline_calls.h"
#include "passes/pass.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"

namespace meshloom::distributed {
namespace {

bool is_transfer(const Node& node) { return node.op == &kSend || node.op == &kReceive; }

// Whether all devices pass the same collectives in the same order, which is proof enough.
bool is_in_step(const Function& function) {
  return std::ranges::all_of(function.nodes, [](const Node& node) {
    if (!communicates(node)) return true;
    return !is_transfer(node) && !may_diverge(node) && !node.attrs.contains("callee") &&
           std::ranges::all_of(node.regions,
                               [](const auto& region) { return is_in_step(*region); });
  });
}

// A summary of a loop may find fault with a trip that is never made, so unrolling has the last
// word.
Verdict judge(const Function& function, int64_t devices) {
  Verdict quick = rehearse(function, devices, false);
  if (quick.kind == Verdict::Kind::Proved) return quick;
  Verdict thorough = rehearse(function, devices, true);
  return thorough.kind == Verdict::Kind::Open ? quick : thorough;
}

FunctionPtr mark_direct(const Function& function, const Verdict& verdict) {
  return map_bodies(function, [&](Function body) {
    for (Node& node : body.nodes) {
      if (!is_transfer(node)) continue;
      node.attrs.erase("direct");
      if (verdict.kind == Verdict::Kind::Proved &&
          !verdict.buffered.contains(OpCall::of(body, node).integer("channel"))) {
        node.attrs["direct"] = SymInt(1);
      }
    }
    return std::make_shared<const Function>(std::move(body));
  });
}

Module match_collectives(const Module& module, const PassContext&) {
  Module result = module;
  for (FunctionPtr& function : result.functions) {
    if (is_in_step(*function)) continue;
    const FunctionPtr flat = inline_calls(*function);
    const Verdict verdict = judge(*flat, module.devices());
    if (verdict.kind == Verdict::Kind::Refuted) {
      fail_at(verdict.where, "the collectives do not match: {}", verdict.why);
    }
    if (verdict.kind == Verdict::Kind::Open) {
      warn(verdict.where, "cannot prove that the collectives match: " + verdict.why);
    }
    function = mark_direct(*flat, verdict);
  }
  return result;
}

const RegisterPass kRegister{{
    .name = "MatchCollectives",
    .summary = "Proves that the members of each group issue matching collectives in one order.",
    .needs = {"LowerDistIR"},
    .run = match_collectives,
    .until = {"FuseOps"},
}};

}  // namespace
}  // namespace meshloom::distributed
