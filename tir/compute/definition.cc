#include "tir/compute/definition.h"

#include <deque>
#include <map>
#include <set>
#include <utility>

#include "core/identifier.h"
#include "core/lexer.h"
#include "tir/compute/bounds.h"
#include "tir/rewrite.h"
#include "tir/standalone.h"
#include "tir/text/parser.h"
#include "tir/text/printer.h"
#include "tir/traverse.h"
#include "tir/verifier.h"

namespace meshloom::tir {
namespace {

Buffer new_buffer(const std::string& name, DType dtype, const Shape& shape) {
  check_identifier(name);
  for (const SymInt& size : shape) {
    if ((size.is_constant() && size.constant() < 0) || size.str().find('%') != std::string::npos) {
      fail("{} cannot have the size {}", name, without_numbers(size.str()));
    }
  }
  return {numbered(name), dtype, shape};
}

// `block` with the names that the user chose. An axis that is reduced twice gets two.
Block with_plain_names(Block block) {
  NameSupply names;
  const Namer namer = [&](const std::string& name) { return names.fresh(without_numbers(name)); };
  std::map<std::string, SymInt> position;
  for (Iter& iter : block.iters) {
    const std::string old_name = std::exchange(iter.name, namer(iter.name));
    position[old_name] = iter.index();
  }
  block.value = instantiate(block.value, position, namer);
  return block;
}

// Text nests less deep than an expression can, and lowering adds loops and lets around it.
void expect_readable(const Kernel& kernel) {
  constexpr int kLevelsForLowering = 16;
  const std::string text = print(kernel);
  Lexer lexer(text, kernel.name);
  std::deque<Lexer::Nesting> reserved;
  while (reserved.size() < kLevelsForLowering) reserved.emplace_back(lexer);
  try {
    parse_kernel(lexer);
  } catch (const Error&) {
    fail("{} has brackets over {} levels deep; make a part of the expression a tensor of its own",
         kernel.name, Lexer::kMaxNesting - kLevelsForLowering);
  }
}

class KernelMaker {
 public:
  Buffer declare(const Definition& tensor) {
    Buffer buffer = tensor.buffer;
    const std::string hint = without_numbers(buffer.name);
    const auto [found, is_new] = plain_.try_emplace(buffer.name, names_.fresh(hint));
    if (!is_new) fail("{} is given twice among the inputs and outputs", hint);
    buffer.name = found->second;
    return buffer;
  }

  void add_input(const Definition& tensor) {
    kernel.inputs.push_back(declare(tensor));
    done_.insert(&tensor);
  }

  // Adds the block of `root` after those of the tensors that it reads.
  void define(const Definition& root) {
    std::vector<std::pair<const Definition*, size_t>> path{{&root, 0}};
    while (!path.empty()) {
      auto& [tensor, next] = path.back();
      if (done_.contains(tensor)) {
        path.pop_back();
      } else if (next < tensor->reads.size()) {
        path.emplace_back(tensor->reads[next++].get(), 0);
      } else {
        add_block(*tensor);
      }
    }
  }

  Kernel kernel;

 private:
  void add_block(const Definition& tensor) {
    const std::string& name = tensor.buffer.name;
    if (!tensor.block) fail("the placeholder {} is not among the inputs", without_numbers(name));
    if (!plain_.contains(name))
      kernel.body.push_back(stmt(Allocate{declare(tensor), Scope::Global}));
    const Expr value = map_loads(tensor.block->value, [&](const Expr& read, const Load& from) {
      return load(plain_.at(from.buffer), read.dtype(), from.indices);
    });
    kernel.body.push_back(stmt(Block{plain_.at(name), tensor.block->iters, value}));
    done_.insert(&tensor);
  }

  NameSupply names_;
  std::map<std::string, std::string> plain_;
  std::set<const Definition*> done_;
};

}  // namespace

DefinitionPtr placeholder(const std::string& name, DType dtype, const Shape& shape) {
  return std::make_shared<const Definition>(Definition{new_buffer(name, dtype, shape)});
}

DefinitionPtr compute(const std::string& name, const std::vector<Term>& axes, const Term& value) {
  const std::vector<Iter> iters = iters_of(axes);
  const Buffer buffer = new_buffer(name, value.value().dtype(), extents_of(iters));
  const Block block = with_plain_names({buffer.name, iters, value.value()});
  std::map<std::string, Shape> shapes;
  for (const DefinitionPtr& read : value.reads) shapes[read->buffer.name] = read->buffer.shape;
  try {
    check_bounds(block, shapes);
  } catch (const Error& error) {
    fail("{}: {}", name, without_numbers(error.what()));
  }
  return std::make_shared<const Definition>(Definition{buffer, block, value.reads});
}

Kernel make_kernel(const std::string& name, const std::vector<DefinitionPtr>& inputs,
                   const std::vector<DefinitionPtr>& outputs) {
  KernelMaker maker;
  maker.kernel.name = name;
  for (const DefinitionPtr& input : inputs) maker.add_input(*input);
  for (const DefinitionPtr& output : outputs)
    maker.kernel.outputs.push_back(maker.declare(*output));
  for (const DefinitionPtr& output : outputs) maker.define(*output);
  verify(maker.kernel, symbols_of(maker.kernel));
  expect_readable(maker.kernel);
  return maker.kernel;
}

}  // namespace meshloom::tir
