// FallbackDistribute gives every statement that no schedule has placed to the target's threads, so
// that no kernel fails for want of a schedule. VerifyDistribution checks that none is left.
#include "passes/kernel/loops.h"
#include "passes/kernel/map_kernels.h"

namespace meshloom {
namespace {

using tir::Body;
using tir::LoopKind;
using tir::Stmt;

LoopKind top_level_kind(const tir::Target& target) {
  return target.kind == tir::Target::Kind::Cuda ? LoopKind::Threads : LoopKind::Parallel;
}

bool suits(const tir::For& loop, const tir::Target& target) {
  return loop.kind != LoopKind::Vector ||
         (target.kind == tir::Target::Kind::Cpu && loop.width == target.lanes());
}

Body write_element(const tir::Block& block, const Indices& at) {
  std::map<std::string, SymInt> position;
  for (size_t d = 0; d < at.size(); ++d) position[block.iters[d].name] = at[d];
  return {tir::stmt(tir::Store{block.buffer, at, tir::substitute(block.value, position)})};
}

// Within one thread, a block is a nest of plain loops, and so is a vector of another machine.
Body serialize(const Body& body, const tir::Target& target) {
  Body result;
  for (Stmt statement : body) {
    if (const auto* block = statement.as<tir::Block>()) {
      Body nest = write_element(*block, tir::indices_of(block->iters));
      for (auto iter = block->iters.rbegin(); iter != block->iters.rend(); ++iter) {
        nest = {tir::stmt(tir::For{*iter, LoopKind::Serial, 0, nest})};
      }
      append(result, nest);
      continue;
    }
    if (const auto* loop = statement.as<tir::For>(); loop != nullptr && !suits(*loop, target)) {
      statement = tir::stmt(tir::For{loop->iter, LoopKind::Serial, 0, loop->body});
    }
    result.push_back(tir::map_children(
        statement, [&](const Body& inner) { return serialize(inner, target); },
        [](const tir::Expr& expr) { return expr; }));
  }
  return result;
}

Stmt distribute(const Stmt& statement, Loops& loops) {
  if (const auto* allocation = statement.as<tir::Allocate>()) {
    loops.add(allocation->buffer);
    return statement;
  }
  if (const auto* block = statement.as<tir::Block>()) {
    return loops.pointwise(tir::extents_of(block->iters),
                           [&](const Indices& at) { return write_element(*block, at); });
  }
  const auto* loop = statement.as<tir::For>();
  if (loop == nullptr || (loop->kind != LoopKind::Parallel && loop->kind != LoopKind::Threads)) {
    // Nothing says that its steps are independent, so one thread takes them all.
    return loops.tasks({}, [&](const Indices&) { return serialize({statement}, loops.target()); });
  }
  const Body body = serialize(loop->body, loops.target());
  if (loop->kind == top_level_kind(loops.target())) {
    return tir::stmt(tir::For{loop->iter, loop->kind, loop->width, body});
  }
  return loops.tasks({loop->iter.extent}, [&](const Indices& at) {
    return tir::substitute(body, {{loop->iter.name, at[0]}});
  });
}

tir::Kernel fallback_distribute(tir::Kernel kernel, const Module& module,
                                const PassContext& context) {
  Loops loops(module, context);
  loops.names().reserve_all_in(kernel);
  for (const tir::Buffer& input : kernel.inputs) loops.add(input);
  for (const tir::Buffer& output : kernel.outputs) loops.add(output);
  for (Stmt& statement : kernel.body) statement = distribute(statement, loops);
  return kernel;
}

tir::Kernel verify_distribution(const tir::Kernel& kernel, const Module&,
                                const PassContext& context) {
  for (const Stmt& statement : kernel.body) {
    const auto* loop = statement.as<tir::For>();
    if (statement.as<tir::Allocate>() == nullptr &&
        (loop == nullptr || loop->kind != top_level_kind(context.target))) {
      fail("kernel @{} has work outside the thread loops of this target", kernel.name);
    }
  }
  tir::walk(kernel.body, [&](const Stmt& statement) {
    if (const auto* block = statement.as<tir::Block>()) {
      fail("kernel @{}: the block {} has no loops", kernel.name, block->buffer);
    }
    if (const auto* loop = statement.as<tir::For>();
        loop != nullptr && !suits(*loop, context.target)) {
      fail("kernel @{} has vectors of {} lanes, which this target lacks", kernel.name, loop->width);
    }
  });
  return kernel;
}

const RegisterPass kRegisterFallback{{
    .name = "FallbackDistribute",
    .summary = "Maps each block that has no schedule onto the target's threads.",
    .needs = {"EmitKernels"},
    .is_stage = true,
    .run = for_each_kernel(fallback_distribute),
}};

const RegisterPass kRegisterVerify{{
    .name = "VerifyDistribution",
    .summary = "Checks that all the work of each kernel is mapped onto the target's threads.",
    .needs = {"FallbackDistribute"},
    .run = for_each_kernel(verify_distribution),
}};

}  // namespace
}  // namespace meshloom
