#include "codegen/assemble.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "passes/memory/storage.h"
#include "relax_like/op.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/extern.h"
#include "relax_like/ops/structural.h"
#include "relax_like/signature.h"
#include "tir/text/printer.h"

namespace meshloom {
namespace {

using runtime::BufferId;
using BufferKind = runtime::Buffer::Kind;

constexpr size_t kMaxNameLength = 48;

// A C identifier, told from any other by `number`.
std::string identifier(const std::string& hint, size_t number) {
  std::string name = fmt::format("k{}_{}", number, hint.substr(0, kMaxNameLength));
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

class Assembler {
 public:
  Assembler(const Module& module, const tir::Target& target)
      : function_(module.entry()),
        target_(target),
        storage_(function_),
        buffers_(function_.values.size()) {
    program().signature = signature_of(module);
    for (const Node& node : function_.nodes) {
      if (!node.attrs.contains("slots")) continue;
      for (const int64_t slot : OpCall::of(function_, node).integers("slots")) {
        planned_slots_ = std::max(planned_slots_, static_cast<int>(slot) + 1);
      }
    }
  }

  Assembly run() && {
    for (int i = 0; i < std::ssize(function_.params); ++i) {
      const Value value = function_.params[i].value;
      buffers_[value] = add_buffer(BufferKind::Parameter, i, function_.type_of(value).bytes());
    }
    for (const Node& node : function_.nodes) located_at(node.location, [&] { add(node); });
    for (const Value result : function_.results) add_result(buffer_of(result));
    return std::move(assembly_);
  }

 private:
  struct Emitted {
    std::vector<EmittedEntry> entries;
    int first_entry;
  };

  runtime::Program& program() { return assembly_.program; }
  BufferId buffer_of(Value value) const { return buffers_[storage_.owner[value]]; }

  BufferId add_buffer(BufferKind kind, int index, const SymInt& bytes) {
    program().buffers.push_back({kind, index, bytes});
    return static_cast<BufferId>(program().buffers.size()) - 1;
  }

  void add(const Node& node) {
    const OpCall call = OpCall::of(function_, node);
    if (node.op == &kReshape) return;
    if (node.op == &kConstant) {
      const auto index = static_cast<int>(program().constants.size());
      program().constants.push_back(call.attr<Tensor>("value"));
      buffers_[node.results[0]] = add_buffer(BufferKind::Constant, index, call.results[0].bytes());
      return;
    }
    const Extents slots = call.has("slots") ? call.integers("slots") : Extents();
    if (slots.size() != node.results.size())
      fail("{} has not been lowered and planned", node.op->name);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (storage_.owner[node.results[i]] != node.results[i]) continue;
      const bool returned = storage_.is_returned(node.results[i]);
      if (!returned && slots[i] < 0) fail("{} has a result with no slot", node.op->name);
      buffers_[node.results[i]] =
          add_buffer(returned ? BufferKind::Result : BufferKind::Arena,
                     returned ? 0 : static_cast<int>(slots[i]), call.results[i].bytes());
    }
    if (node.op == &kCallTir) return add_launches(node, call);
    if (node.op == &kCallExtern) {
      program().instructions.emplace_back(runtime::Extern{call.attr<std::string>("function"),
                                                          operands_of(node.operands),
                                                          operands_of(node.results)});
      return;
    }
    runtime::Collective collective = collective_of(call);
    collective.input = buffer_of(node.operands[0]);
    collective.output = buffer_of(node.results[0]);
    collective.source = node.location.str();
    program().instructions.emplace_back(std::move(collective));
  }

  std::vector<runtime::Extern::Operand> operands_of(const std::vector<Value>& values) const {
    std::vector<runtime::Extern::Operand> operands;
    for (const Value value : values) {
      const Type& type = function_.type_of(value);
      operands.push_back({buffer_of(value), type.dtype, type.shape});
    }
    return operands;
  }

  const Emitted& emitted(const tir::Kernel& kernel) {
    const Emitted*& known = by_address_[&kernel];
    if (known != nullptr) return *known;
    tir::Kernel unnamed = kernel;
    unnamed.name = "k";
    const auto [found, is_new] = by_text_.try_emplace(tir::print(unnamed));
    if (is_new) {
      KernelSource source{identifier(kernel.name, assembly_.kernels.size())};
      EmittedKernel made = emit(kernel, source.name, target_);
      found->second = {made.entries, static_cast<int>(program().entries.size())};
      for (const EmittedEntry& entry : made.entries) {
        source.entries.push_back(static_cast<int>(program().entries.size()));
        program().entries.push_back({entry.name, 0, entry.scratch_bytes, entry.threads_per_block});
      }
      source.code = std::move(made.code);
      assembly_.kernels.push_back(std::move(source));
    }
    return *(known = &found->second);
  }

  void add_launches(const Node& node, const OpCall& call) {
    const tir::Kernel& kernel = *call.attr<tir::KernelPtr>("kernel");
    if (call.has("flops"))
      program().matmul_flops = program().matmul_flops + call.attr<SymInt>("flops");
    std::map<std::string, BufferId> ids;
    for (size_t i = 0; i < kernel.inputs.size(); ++i)
      ids[kernel.inputs[i].name] = buffer_of(node.operands[i]);
    for (size_t i = 0; i < kernel.outputs.size(); ++i)
      ids[kernel.outputs[i].name] = buffer_of(node.results[i]);
    if (kernel.updates && buffer_of(node.operands[*kernel.updates]) != buffer_of(node.results[0])) {
      program().instructions.emplace_back(
          runtime::Copy{buffer_of(node.operands[*kernel.updates]), buffer_of(node.results[0])});
    }

    const Emitted& code = emitted(kernel);
    std::set<std::string> packed;
    int temporaries = 0;
    int position = 0;
    for (const tir::Stmt& statement : kernel.body) {
      if (const auto* allocation = statement.as<tir::Allocate>()) {
        const tir::Buffer& buffer = allocation->buffer;
        ids[buffer.name] = add_buffer(BufferKind::Arena, planned_slots_ + 2 * temporaries++,
                                      product(buffer.shape) * byte_width(buffer.dtype));
        if (allocation->scope == tir::Scope::Packed) packed.insert(buffer.name);
        continue;
      }
      const EmittedEntry& entry = code.entries[position];
      runtime::Launch launch{.entry = code.first_entry + position++, .tasks = entry.tasks};
      for (const std::string& name : entry.buffers) launch.buffers.push_back(ids.at(name));
      for (const std::string& name : entry.scalars) launch.scalars.push_back(SymInt::symbol(name));
      if (entry.written.size() == 1 && packed.contains(entry.written[0]) &&
          is_sole_writer(code, entry)) {
        launch.packing = packing_of(launch, ids.at(entry.written[0]),
                                    tir::print({.name = "pack", .body = {statement}}));
      }
      program().instructions.emplace_back(std::move(launch));
    }
  }

  static bool is_sole_writer(const Emitted& code, const EmittedEntry& entry) {
    return std::ranges::count_if(code.entries, [&](const EmittedEntry& other) {
             return std::ranges::count(other.written, entry.written[0]) > 0;
           }) == 1;
  }

  bool is_parameter(BufferId id, bool donated) {
    const runtime::Buffer& buffer = program().buffers[id];
    return buffer.kind == BufferKind::Parameter &&
           function_.params[buffer.index].donated == donated;
  }

  // A copy that is made from one read-only parameter may be kept. Such copies take the odd slots
  // after the planned ones, which the runtime frees once it keeps them all.
  std::optional<runtime::Packing> packing_of(const runtime::Launch& launch, BufferId packed,
                                             std::string key) {
    if (launch.buffers.size() != 2) return std::nullopt;
    const BufferId source = launch.buffers[launch.buffers[0] == packed ? 1 : 0];
    if (!is_parameter(source, false)) return std::nullopt;
    ++program().buffers[packed].index;
    return runtime::Packing{source, packed, std::move(key)};
  }

  // The caller gets memory of its own: what is read-only, or returned twice, is copied.
  void add_result(BufferId id) {
    const bool is_ours = program().buffers[id].kind == BufferKind::Result || is_parameter(id, true);
    if (!is_ours || std::ranges::count(program().results, id) > 0) {
      const BufferId copy = add_buffer(BufferKind::Result, 0, SymInt(program().buffers[id].bytes));
      program().instructions.emplace_back(runtime::Copy{id, copy});
      id = copy;
    }
    program().results.push_back(id);
  }

  const Function& function_;
  const tir::Target& target_;
  Storage storage_;
  std::vector<BufferId> buffers_;  // by owner
  int planned_slots_ = 0;
  std::map<const tir::Kernel*, const Emitted*> by_address_;
  std::map<std::string, Emitted> by_text_;
  Assembly assembly_;
};

}  // namespace

Assembly assemble(const Module& module, const tir::Target& target) {
  return Assembler(module, target).run();
}

}  // namespace meshloom
