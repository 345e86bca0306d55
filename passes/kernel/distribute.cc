// FallbackDistribute gives every statement that no schedule has placed to the target's threads, so
// that no kernel fails for want of a schedule. VerifyDistribution checks that none is left.
#include <algorithm>

#include "passes/kernel/loops.h"
#include "passes/kernel/map_kernels.h"
#include "tir/footprint.h"

namespace meshloom {
namespace {

using tir::Body;
using tir::LoopKind;
using tir::Stmt;

constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kMaxUnrolledVectors = 16;
constexpr int64_t kGpuLocalBytes = int64_t{512} << 10;

LoopKind top_level_kind(const tir::Target& target) {
  return target.kind == tir::Target::Kind::Cuda ? LoopKind::Threads : LoopKind::Parallel;
}

bool suits(const tir::For& loop, const tir::Target& target) {
  return loop.kind != LoopKind::Vector ||
         (target.kind == tir::Target::Kind::Cpu && loop.width == target.lanes());
}

std::map<std::string, SymInt> position_of(const std::vector<tir::Iter>& iters, const Indices& at) {
  std::map<std::string, SymInt> position;
  for (size_t d = 0; d < at.size(); ++d) position[iters[d].name] = at[d];
  return position;
}

Body write_element(const tir::Block& block, const Indices& at) {
  const tir::Expr value = tir::substitute(block.value, position_of(block.iters, at));
  return {tir::stmt(tir::Store{block.buffer, at, value})};
}

// A vector of another width becomes several of the target's, or a plain loop on a GPU.
Stmt recut(const tir::For& vector, Loops& loops) {
  if (loops.target().kind != tir::Target::Kind::Cpu) {
    return tir::stmt(tir::For{vector.iter, LoopKind::Serial, 0, vector.body});
  }
  const auto piece = [&](const SymInt& v) {
    const SymInt start = v * loops.lanes();
    return Body{
        loops.one_vector(min(vector.iter.extent - start, loops.lanes()), [&](const SymInt& lane) {
          return tir::substitute(vector.body, {{vector.iter.name, start + lane}});
        })};
  };
  const int64_t count = ceildiv(vector.width, loops.lanes()).constant();
  return count <= kMaxUnrolledVectors ? loops.unrolled("v", count, piece)
                                      : loops.serial("v", count, piece);
}

// Within one thread, a block is a nest of plain loops.
Body serialize(const Body& body, Loops& loops) {
  Body result;
  for (const Stmt& statement : body) {
    if (const auto* block = statement.as<tir::Block>()) {
      Body nest = write_element(*block, tir::indices_of(block->iters));
      for (auto iter = block->iters.rbegin(); iter != block->iters.rend(); ++iter) {
        nest = {tir::stmt(tir::For{*iter, LoopKind::Serial, 0, nest})};
      }
      append(result, nest);
      continue;
    }
    const Stmt done = tir::map_children(
        statement, [&](const Body& inner) { return serialize(inner, loops); },
        [](const tir::Expr& expr) { return expr; });
    const auto* loop = done.as<tir::For>();
    result.push_back(loop == nullptr || suits(*loop, loops.target()) ? done : recut(*loop, loops));
  }
  return result;
}

// Makes tasks of the outer loops that are proved independent. With none, one thread does it all.
Stmt share_out(const Stmt& statement, Loops& loops) {
  const bool on_cpu = loops.target().kind == tir::Target::Kind::Cpu;
  std::vector<tir::Iter> grid;
  Body body{statement};
  while (body.size() == 1 && body[0].as<tir::For>() != nullptr) {
    const tir::For loop = *body[0].as<tir::For>();
    const auto varies = [&](const tir::Iter& outer) { return loop.iter.extent.uses(outer.name); };
    const int64_t tasks = loops.typical(product(tir::extents_of(grid)));
    if (loop.kind != LoopKind::Serial || (on_cpu && tasks >= kTasksPerThread * loops.threads()) ||
        std::ranges::any_of(grid, varies) ||
        !tir::has_independent_iterations(loop, loops.buffers())) {
      break;
    }
    grid.push_back({loop.iter.name, loops.facts().simplify(max(loop.iter.extent, 0))});
    body = loop.body;
  }
  return loops.tasks(tir::extents_of(grid), [&](const Indices& at) {
    return tir::substitute(serialize(body, loops), position_of(grid, at));
  });
}

Stmt distribute(const Stmt& statement, Loops& loops) {
  if (const auto* allocation = statement.as<tir::Allocate>()) {
    loops.add(allocation->buffer);
    return statement;
  }
  if (const auto* block = statement.as<tir::Block>()) {
    return loops.fill(
        tir::extents_of(block->iters),
        [&](const Indices& at) {
          return tir::substitute(block->value, position_of(block->iters, at));
        },
        [&](const Indices& at, const tir::Expr& value) {
          return tir::stmt(tir::Store{block->buffer, at, value});
        });
  }
  const auto* loop = statement.as<tir::For>();
  if (loop == nullptr || (loop->kind != LoopKind::Parallel && loop->kind != LoopKind::Threads)) {
    return share_out(statement, loops);
  }
  const Body body = serialize(loop->body, loops);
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

void check_local_memory(const tir::Kernel& kernel, const tir::For& threads) {
  SymInt bytes = 0;
  tir::walk(threads.body, [&](const Stmt& statement) {
    const auto* own = statement.as<tir::Allocate>();
    if (own != nullptr) bytes = bytes + product(own->buffer.shape) * byte_width(own->buffer.dtype);
  });
  if (bytes.constant() > kGpuLocalBytes) {
    fail("kernel @{} gives each thread {} bytes of its own, and a GPU allows {}", kernel.name,
         bytes, kGpuLocalBytes);
  }
}

tir::Kernel verify_distribution(const tir::Kernel& kernel, const Module&,
                                const PassContext& context) {
  for (const Stmt& statement : kernel.body) {
    const auto* loop = statement.as<tir::For>();
    if (statement.as<tir::Allocate>() == nullptr &&
        (loop == nullptr || loop->kind != top_level_kind(context.target))) {
      fail("kernel @{} has work outside the thread loops of this target", kernel.name);
    }
    if (loop != nullptr && loop->kind == LoopKind::Threads) check_local_memory(kernel, *loop);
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
