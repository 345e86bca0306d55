// Turns a planned module into the runtime's program and the sources of its kernels.
#pragma once

#include <string>
#include <vector>

#include "codegen/emit.h"
#include "relax_like/ir.h"
#include "runtime/program.h"

namespace meshloom {

struct KernelSource {
  std::string name;
  std::string code;          // without the prelude
  std::vector<int> entries;  // in Program::entries
};

struct Assembly {
  runtime::Program program;  // with no binaries yet
  std::vector<KernelSource> kernels;
};

Assembly assemble(const Module& module, const tir::Target& target);

}  // namespace meshloom
