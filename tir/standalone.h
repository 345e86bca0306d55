// A kernel outside any module, which declares its symbols by using them.
#pragma once

#include <vector>

#include "core/tensor.h"
#include "tir/kernel.h"

namespace meshloom::tir {

// The symbols that `kernel` uses, `rank` apart, in order of name and with the default bounds.
std::vector<Symbol> symbols_of(const Kernel& kernel);

// Interprets `kernel` as device 0, with the values of its symbols read from the inputs' shapes.
std::vector<Tensor> run_standalone(const Kernel& kernel, const std::vector<Tensor>& inputs);

}  // namespace meshloom::tir
