#include "codegen/source/emitter.h"

namespace meshloom::source {
namespace {

class CudaEmitter : public Emitter {
 public:
  std::string function(const Task& task, const EmittedEntry& entry) {
    open_function(fmt::format(R"(extern "C" __global__ void __launch_bounds__({}) {})",
                              entry.threads_per_block, entry.name),
                  task, entry);
    const std::string first = out.fresh("first");
    const std::string threads = out.fresh("threads");
    out.line(fmt::format("const i64 {} = (i64)blockIdx.x * blockDim.x + threadIdx.x;", first));
    out.line(fmt::format("const i64 {} = (i64)gridDim.x * blockDim.x;", threads));

    const std::string i = out.fresh(task.loop.iter.name);
    out.open(fmt::format("for (i64 {0} = {1}; {0} < {2}; {0} += {3})", i, first,
                         out.index(entry.tasks).text, threads));
    out.bind(task.loop.iter.name, i);
    body(task.loop.body);
    out.close();
    out.close();
    return out.text();
  }
};

}  // namespace

std::string emit_cuda(const Task& task, EmittedEntry& entry) {
  ensure(task.loop.kind == tir::LoopKind::Threads, "a top-level loop for a GPU is over threads");
  entry.threads_per_block = task.loop.width;
  return CudaEmitter().function(task, entry);
}

}  // namespace meshloom::source
