#include "relax_like/fit_kernel.h"

#include <map>

#include "tir/traverse.h"

namespace meshloom {

tir::KernelPtr fit_to(const tir::KernelPtr& kernel, const std::vector<Type>& operands) {
  if (operands.size() != kernel->inputs.size()) return kernel;
  std::map<std::string, SymInt> sizes;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Shape& shape = kernel->inputs[i].shape;
    if (shape.size() != operands[i].rank()) return kernel;
    for (size_t d = 0; d < shape.size(); ++d) {
      if (const auto name = shape[d].as_symbol()) sizes.emplace(*name, operands[i].shape[d]);
    }
  }
  std::erase_if(sizes, [](const auto& size) { return size.second == SymInt::symbol(size.first); });
  if (sizes.empty()) return kernel;

  tir::Kernel fitted = *kernel;
  for (auto* buffers : {&fitted.inputs, &fitted.outputs}) {
    for (tir::Buffer& buffer : *buffers) {
      for (SymInt& size : buffer.shape) size = size.substitute(sizes);
    }
  }
  fitted.body = tir::substitute(fitted.body, sizes);
  return std::make_shared<const tir::Kernel>(std::move(fitted));
}

}  // namespace meshloom
