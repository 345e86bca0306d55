#include "tir/kernel.h"

#include <algorithm>
#include <utility>

namespace meshloom::tir {

Stmt::Stmt(StmtNode node) : node_(std::make_shared<const StmtNode>(std::move(node))) {}

bool Stmt::operator==(const Stmt& other) const {
  return node_ == other.node_ || *node_ == *other.node_;
}

size_t Kernel::input_index(const std::string& buffer) const {
  const auto found = std::ranges::find(inputs, buffer, &Buffer::name);
  ensure(found != inputs.end(), "the buffer is an input");
  return found - inputs.begin();
}

const Block* Kernel::only_block() const {
  return outputs.size() == 1 && body.size() == 1 && !updates ? body[0].as<Block>() : nullptr;
}

bool Kernel::operator==(const Kernel& other) const {
  return inputs == other.inputs && outputs == other.outputs && updates == other.updates &&
         body == other.body;
}

std::vector<Iter> iters_over(const Shape& shape, const std::string& prefix) {
  std::vector<Iter> iters;
  for (const SymInt& extent : shape)
    iters.push_back({prefix + std::to_string(iters.size()), extent});
  return iters;
}

std::vector<SymInt> indices_of(const std::vector<Iter>& iters) {
  std::vector<SymInt> indices;
  indices.reserve(iters.size());
  for (const Iter& iter : iters) indices.push_back(iter.index());
  return indices;
}

Shape extents_of(const std::vector<Iter>& iters) {
  Shape extents;
  for (const Iter& iter : iters) extents.push_back(iter.extent);
  return extents;
}

Kernel block_kernel(std::string name, std::vector<Buffer> inputs, const Shape& shape,
                    const std::function<Expr(const std::vector<SymInt>& at)>& element) {
  std::vector<Iter> iters = iters_over(shape);
  const Expr value = element(indices_of(iters));
  return {.name = std::move(name),
          .inputs = std::move(inputs),
          .outputs = {{"out", value.dtype(), shape}},
          .body = {stmt(Block{"out", std::move(iters), value})}};
}

}  // namespace meshloom::tir
