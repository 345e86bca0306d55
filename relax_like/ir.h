// The graph IR. A function is a flat list of nodes in dependency order; passes read one function
// and build another with relax_like/builder.h.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/error.h"
#include "core/sym_int.h"
#include "core/tensor.h"
#include "relax_like/sharding.h"
#include "tir/kernel.h"

namespace meshloom {

// With a sharding this is a DTensor, and the shape is the global one. Before PropagateSharding a
// sharding is an annotation, and a value without one is free to take any.
struct Type {
  DType dtype = DType::F32;
  Shape shape;
  std::optional<Sharding> sharding;

  size_t rank() const { return shape.size(); }
  Type plain() const { return {dtype, shape, std::nullopt}; }
  Type with(Sharding layout) const { return {dtype, shape, std::move(layout)}; }
  Type shard() const;  // the plain type of what one device holds
  SymInt bytes() const { return product(shape) * byte_width(dtype); }

  std::string str() const;  // `f32[n, 64] on @m[data, _]`
  bool operator==(const Type&) const = default;
};

struct Function;
using FunctionPtr = std::shared_ptr<const Function>;

// The alternatives are in the order of AttrKind. Kernels and callees are held by the nodes that
// call them; only the text form lists them apart, by name.
using Attr = std::variant<SymInt, Shape, double, std::string, DType, Tensor, Sharding,
                          tir::KernelPtr, FunctionPtr>;
enum class AttrKind : uint8_t {
  Int,
  Ints,
  Float,
  String,
  DType,
  Tensor,
  Sharding,
  Kernel,
  Function
};
using Attrs = std::map<std::string, Attr, std::less<>>;

using Value = int;  // an index into Function::values

struct OpDef;

struct Node {
  const OpDef* op = nullptr;
  std::vector<Value> operands;
  Attrs attrs;
  // A region sees only its own parameters, which stand for the operands.
  std::vector<FunctionPtr> regions;
  std::vector<Value> results;
  Location location;
};

struct Param {
  Value value;
  bool donated = false;
  Location location;
};

// What callers see of a function that each device runs: the global types, once LowerDistIR has
// given it shard shapes. One that was written for each device of a mesh has only that `grid`.
struct GlobalSignature {
  std::vector<Type> params;
  std::vector<Type> results;
  std::optional<Mesh> grid;
  bool operator==(const GlobalSignature&) const = default;
};

struct Function {
  struct ValueInfo {
    Type type;
    // Any text, without '%'. A parameter of an entry function is matched to its argument by this;
    // elsewhere it is a hint, and may be empty or repeated.
    std::string name;
  };

  std::string name;
  std::vector<ValueInfo> values;
  std::vector<Param> params;
  std::vector<Node> nodes;
  std::vector<Value> results;
  std::optional<GlobalSignature> global;
  Location location;

  const Type& type_of(Value value) const { return values[value].type; }
  std::vector<Type> types_of(const std::vector<Value>& list) const;
  std::vector<Type> param_types() const;

  // For each value, the index of the node that defines it, or -1 for a parameter.
  std::vector<int> producers() const;
  // For each value, how many operands and results of the function it is.
  std::vector<int> use_counts() const;
};

struct Module {
  std::vector<MeshPtr> meshes;
  std::vector<Symbol> symbols;
  // Kept here by the pass manager, since the ops that ask for them do not survive lowering.
  std::vector<Requirement> requirements;
  std::vector<FunctionPtr> functions;  // those that no other calls
  // The lowering passes that have run, in order: `after PropagateSharding, ...` in the text.
  std::vector<std::string> stages;

  const Function& entry() const;  // `main`, or else the last; throws an Error if there is none
  int64_t devices() const { return meshes.empty() ? 1 : meshes[0]->devices(); }
  bool has_run(std::string_view pass) const;
};

}  // namespace meshloom
