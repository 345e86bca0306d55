// Something that runs: a compiled program on its devices, or a module on the interpreter.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "runtime/signature.h"

namespace meshloom::runtime {

class ShardedTensor;
using ShardedTensorPtr = std::shared_ptr<ShardedTensor>;

// A global array on the host, which a call never changes, or one that is on the devices already.
using Argument = std::variant<Tensor, ShardedTensorPtr>;

class Executable {
 public:
  virtual ~Executable() = default;

  virtual const Signature& signature() const = 0;
  // Shards and uploads the argument for parameter `index`, so that calls copy nothing.
  virtual ShardedTensorPtr place(int index, const Argument& argument) = 0;
  // Returns when the results are ready. Several threads may call at once.
  virtual std::vector<ShardedTensorPtr> call(const std::vector<Argument>& arguments) = 0;

  // JSON objects: what a call does at the symbols' typical values, and what the last call did.
  virtual std::string report() const = 0;
  virtual std::string counters() const = 0;
};

}  // namespace meshloom::runtime
