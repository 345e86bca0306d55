#include "tir/standalone.h"

#include <set>

#include "runtime/signature.h"
#include "tir/interpreter.h"
#include "tir/traverse.h"

namespace meshloom::tir {

std::vector<Symbol> symbols_of(const Kernel& kernel) {
  std::set<std::string> names;
  collect_names(kernel.body, names);
  for (const auto* buffers : {&kernel.inputs, &kernel.outputs}) {
    for (const Buffer& buffer : *buffers) {
      for (const SymInt& size : buffer.shape) size.collect_symbols(names);
    }
  }
  std::vector<Symbol> symbols;
  for (const std::string& name : names) {
    if (!name.starts_with('%') && name != kRank) symbols.push_back({name});
  }
  return symbols;
}

std::vector<Tensor> run_standalone(const Kernel& kernel, const std::vector<Tensor>& inputs) {
  runtime::Signature signature{.symbols = symbols_of(kernel)};
  for (const Buffer& input : kernel.inputs) {
    signature.params.push_back({input.name, input.dtype, input.shape});
    if (product(input.shape).uses(kRank)) fail("the shape of {} depends on the device", input.name);
  }
  std::vector<runtime::ArgumentType> types;
  types.reserve(inputs.size());
  for (const Tensor& input : inputs) types.push_back({input.dtype(), input.shape()});
  Bindings symbols = signature.bind(types);
  symbols[kRank] = 0;
  return interpret(kernel, inputs, symbols);
}

}  // namespace meshloom::tir
