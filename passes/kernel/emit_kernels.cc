// EmitKernels: turns each fusion into a kernel. What has a schedule for the target gets it here;
// the rest stays a block, for FallbackDistribute.
#include <algorithm>
#include <map>

#include "passes/fusion/composer.h"
#include "passes/kernel/cpu_matmul.h"
#include "passes/kernel/cpu_reduction.h"
#include "passes/pass.h"
#include "relax_like/builder.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/structural.h"
#include "relax_like/structural_equal.h"
#include "tir/access.h"

namespace meshloom {
namespace {

using tir::Body;

// Visits the window alone, in memory that already holds the rest.
tir::Stmt schedule_update(const tir::Kernel& kernel, const tir::WindowUpdate& update,
                          Loops& loops) {
  const tir::Buffer& out = kernel.outputs[0];
  const std::vector<tir::Iter>& iters = kernel.only_block()->iters;
  Shape window;
  for (const SymInt& size : update.size) window.push_back(loops.facts().simplify(size));
  return loops.pointwise(window, [&](Indices at) {
    std::map<std::string, SymInt> position;
    std::vector<tir::Expr> inside;
    for (size_t d = 0; d < at.size(); ++d) {
      position[iters[d].name] = at[d] = at[d] + update.start[d];
      inside.push_back(tir::less(-1, at[d]));
      inside.push_back(tir::less(at[d], out.shape[d]));
    }
    Body body;
    for (const tir::Binding& binding : update.bindings) body.push_back(tir::stmt(binding));
    const tir::Stmt write = store(out, at, tir::substitute(update.value, position));
    body.push_back(tir::stmt(tir::If{tir::all_of(inside), {write}, {}}));
    return body;
  });
}

struct Emitted {
  FunctionPtr fusion;
  tir::KernelPtr kernel;
  SymInt flops;
};

Emitted emit_kernel(const FunctionPtr& body, const Module& module, const PassContext& context) {
  Loops loops(module, context);
  Composer fusion(*body, loops.typical(), loops.names());
  for (const tir::Buffer& input : fusion.inputs()) loops.add(input);
  const Type type = fusion.body().type_of(fusion.root());
  const tir::Buffer out = loops.buffer("out", type.dtype, type.shape);

  std::vector<tir::Iter> iters;
  for (const SymInt& size : out.shape)
    iters.push_back({loops.names().fresh(fmt::format("%i{}", iters.size())), size});
  tir::Kernel kernel{.name = fusion.name(),
                     .inputs = fusion.inputs(),
                     .outputs = {out},
                     .body = {tir::stmt(tir::Block{
                         out.name, iters, fusion.element(fusion.root(), tir::indices_of(iters))})},
                     .location = body->location};
  if (const auto update = tir::as_window_update(kernel)) {
    kernel.body = {schedule_update(kernel, *update, loops)};
    kernel.updates = update->base;
  } else if (fusion.hero() && context.option<bool>("tile") &&
             context.target.kind == tir::Target::Kind::Cpu) {
    if (auto tiled = schedule_matmul(fusion, out, loops)) {
      kernel.body = std::move(*tiled);
    } else if (auto streamed = schedule_reduction(fusion, out, loops)) {
      kernel.body = {std::move(*streamed)};
    }
  }

  SymInt flops = 0;
  for (const Node& member : fusion.body().nodes) {
    const auto dot = tir::as_contraction(*fusion.traits(member.results[0]).kernel);
    if (dot) flops = flops + dot->flops();
  }
  return {body, std::make_shared<const tir::Kernel>(std::move(kernel)), flops};
}

// The layers of a model repeat the same fusions, which then share a kernel.
using EmittedByOutline = std::map<std::string, std::vector<Emitted>>;

FunctionPtr emit_in(const Function& function, const Module& module, const PassContext& context,
                    EmittedByOutline& emitted) {
  return rewrite(
      function,
      [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
        if (node.op->kernel && node.op != &kCallTir) {
          return builder.add(kCallTir, operands,
                             {{"kernel", kernel_of(OpCall::of(function, node))}});
        }
        if (node.op != &kFusion) return std::nullopt;
        const FunctionPtr& body = node.regions[0];
        std::vector<Emitted>& alike =
            emitted[join(body->param_types()) +
                    join(body->nodes, "", [](const Node& n) { return n.op->name; })];
        auto found = std::ranges::find_if(
            alike, [&](const Emitted& known) { return structural_equal(*known.fusion, *body); });
        if (found == alike.end()) {
          alike.push_back(
              located_at(node.location, [&] { return emit_kernel(body, module, context); }));
          found = alike.end() - 1;
        }
        Attrs attrs{{"kernel", found->kernel}};
        if (found->flops != 0) attrs["flops"] = found->flops;
        return builder.add(kCallTir, operands, attrs);
      });
}

FunctionPtr emit_kernels(const Function& function, const Module& module,
                         const PassContext& context) {
  EmittedByOutline emitted;
  return map_bodies(function,
                    [&](const Function& body) { return emit_in(body, module, context, emitted); });
}

const RegisterPass kRegister{{
    .name = "EmitKernels",
    .summary = "Turns each fusion into a kernel, tiled for the target where there is a schedule.",
    .needs = {"FuseOps"},
    .is_stage = true,
    .options = {{"tile", OptionType::Bool, true,
                 "If false, dots and reductions stay blocks, for a schedule of yours."}},
    .run = for_each_function(emit_kernels),
}};

}  // namespace
}  // namespace meshloom
