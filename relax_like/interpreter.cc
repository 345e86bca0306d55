#include "relax_like/interpreter.h"

#include <algorithm>

#include "relax_like/op.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/extern.h"
#include "relax_like/ops/structural.h"
#include "relax_like/signature.h"
#include "relax_like/spmd_reference.h"
#include "runtime/extern_call.h"
#include "tir/interpreter.h"

namespace meshloom {
namespace {

// Runs the nodes of `function` with `step`, dropping each value after its last use.
template <typename T, typename Step>
std::vector<T> run_nodes(const Function& function, const std::vector<T>& arguments,
                         const Step& step) {
  std::vector<T> values(function.values.size());
  std::vector<int> uses = function.use_counts();
  const auto take = [&](const std::vector<Value>& list) {
    std::vector<T> taken;
    taken.reserve(list.size());
    for (const Value v : list) taken.push_back(--uses[v] == 0 ? std::move(values[v]) : values[v]);
    return taken;
  };
  for (size_t i = 0; i < arguments.size(); ++i) values[function.params[i].value] = arguments[i];
  for (const Node& node : function.nodes) {
    std::vector<T> results = located_at(node.location, [&] {
      return in_op(*node.op, [&] { return step(OpCall::of(function, node), take(node.operands)); });
    });
    for (size_t i = 0; i < results.size(); ++i) values[node.results[i]] = std::move(results[i]);
  }
  return take(function.results);
}

const Function* body_of(const OpCall& call) {
  if (&call.op == &kCall) return call.attr<FunctionPtr>("callee").get();
  return &call.op == &kFusion || &call.op == &kLocal ? call.regions[0].get() : nullptr;
}

class Interpreter {
 public:
  Interpreter(Bindings symbols, int64_t devices, std::optional<int64_t> only_rank = {})
      : symbols_(std::move(symbols)), devices_(devices), only_rank_(only_rank) {}

  // Global ops see whole tensors, whatever their layout.
  std::vector<Tensor> run_entry(const Function& function, const std::vector<Tensor>& arguments) {
    if (!function.global) {
      return join_all(run_global(function, split_all(arguments, function.param_types())),
                      function.types_of(function.results));
    }
    return join_all(run_per_device(function, split_all(arguments, function.global->params)),
                    function.global->results);
  }

 private:
  enum class View : uint8_t { Global, PerDevice };

  std::vector<Shards> split_all(const std::vector<Tensor>& tensors,
                                const std::vector<Type>& types) const {
    std::vector<Shards> all;
    all.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      all.push_back(types[i].sharding ? split_into_shards(tensors[i], *types[i].sharding)
                                      : Shards(devices_, tensors[i]));
    }
    return all;
  }

  std::vector<Tensor> join_all(const std::vector<Shards>& all,
                               const std::vector<Type>& types) const {
    std::vector<Tensor> tensors;
    tensors.reserve(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      const Type& type = types[i];
      tensors.push_back(type.sharding
                            ? join_shards(all[i], *type.sharding, evaluate(type.shape, symbols_))
                            : all[i][0]);
    }
    return tensors;
  }

  std::vector<Shards> run_global(const Function& function, const std::vector<Shards>& arguments) {
    return run_nodes(function, arguments, [&](const OpCall& call, const std::vector<Shards>& in) {
      if (&call.op == &kLocal) return run_per_device(*call.regions[0], in);
      if (is_control_flow(call.op)) return run_control(call, in, View::Global);
      std::vector<Tensor> whole = join_all(in, call.operands);
      if (const Function* body = body_of(call)) {
        whole = run_entry(*body, whole);
      } else if (!is_layout_change(call.op)) {
        whole = compute(call, whole, 0);
      }
      return split_all(whole, call.results);
    });
  }

  // All devices run each op before any runs the next, so a collective is a plain function.
  std::vector<Shards> run_per_device(const Function& function,
                                     const std::vector<Shards>& arguments) {
    return run_nodes(function, arguments, [&](const OpCall& call, const std::vector<Shards>& in) {
      if (const Function* body = body_of(call)) return run_per_device(*body, in);
      if (is_control_flow(call.op)) return run_control(call, in, View::PerDevice);
      if (is_collective(call.op)) {
        if (only_rank_) fail("the devices have taken different ways, so they cannot meet here");
        return std::vector<Shards>{
            exchange(collective_of(call), in[0], evaluate(call.results[0].shape, symbols_))};
      }
      return on_each_device(in, call.results.size(), [&](int64_t rank, const auto& operands) {
        return compute(call, operands, rank);
      });
    });
  }

  template <typename Action>
  std::vector<Shards> on_each_device(const std::vector<Shards>& in, size_t results,
                                     const Action& action) {
    std::vector<Shards> out(results);
    for (int64_t device = 0; device < devices_; ++device) {
      std::vector<Tensor> operands;
      operands.reserve(in.size());
      for (const Shards& shards : in) operands.push_back(shards[device]);
      const std::vector<Tensor> made = action(only_rank_.value_or(device), operands);
      for (size_t i = 0; i < results; ++i) out[i].push_back(made[i]);
    }
    return out;
  }

  std::vector<Shards> relaid(std::vector<Shards> values, const std::vector<Type>& from,
                             const std::vector<Type>& to) const {
    for (size_t i = 0; i < values.size(); ++i) {
      if (from[i] != to[i]) values[i] = split_all(join_all({values[i]}, {from[i]}), {to[i]})[0];
    }
    return values;
  }

  // The value of a scalar, unless the devices disagree.
  static std::optional<uint64_t> agreed(const Shards& scalar) {
    if (std::ranges::count(scalar, scalar[0]) != std::ssize(scalar)) return std::nullopt;
    return scalar[0].at(0).to_int();
  }

  std::vector<Shards> run_control(const OpCall& call, std::vector<Shards> state, View view) {
    const auto enter = [&](const Function& region, const std::vector<Type>& wanted) {
      if (view == View::PerDevice) return run_per_device(region, state);
      return relaid(run_global(region, relaid(state, call.operands, region.param_types())),
                    region.types_of(region.results), wanted);
    };
    if (&call.op == &kCase) {
      const std::optional<uint64_t> index =
          agreed(relaid({state[0]}, {call.operands[0]}, {call.operands[0].plain()})[0]);
      if (!index) return run_apart(call, state);
      return enter(*call.regions[std::min(*index, call.regions.size() - 1)], call.results);
    }
    const int64_t count = call.has("count") ? call.attr<SymInt>("count").evaluate(symbols_) : 0;
    for (int64_t trip = 0; &call.op == &kWhile || trip < count; ++trip) {
      if (&call.op == &kWhile) {
        const std::optional<uint64_t> goes_on = agreed(enter(*call.regions[0], {{DType::Bool}})[0]);
        if (!goes_on) return run_apart(call, state);
        if (*goes_on == 0) break;
      }
      std::ranges::move(enter(*call.regions.back(), call.operands), state.begin());
    }
    state.resize(call.results.size());
    return relaid(state, call.operands, call.results);
  }

  // Each device goes on alone, to the end of the loop or the branch.
  std::vector<Shards> run_apart(const OpCall& call, const std::vector<Shards>& state) {
    return on_each_device(state, call.results.size(), [&](int64_t rank, const auto& operands) {
      Interpreter alone(symbols_, 1, rank);
      return alone.join_all(
          alone.run_control(call, alone.split_all(operands, call.operands), View::PerDevice),
          call.results);
    });
  }

  std::vector<Tensor> compute(const OpCall& call, const std::vector<Tensor>& operands,
                              int64_t rank) {
    if (&call.op == &kConstant) return {call.attr<Tensor>("value")};
    if (&call.op == &kReshape)
      return {operands[0].reshaped(evaluate(call.results[0].shape, symbols_))};
    if (&call.op == &kCallExtern) {
      std::vector<Tensor> inputs;
      for (const Tensor& operand : operands) inputs.push_back(operand.clone());
      std::vector<Tensor> outputs;
      for (const Type& type : call.results) {
        outputs.emplace_back(type.dtype, evaluate(type.shape, symbols_));
      }
      runtime::call_extern(call.attr<std::string>("function"), inputs, outputs);
      return outputs;
    }
    const tir::KernelPtr kernel = kernel_of(call);
    ensure(kernel != nullptr, "an op that is not structural has a kernel");
    symbols_[kRank] = rank;
    return tir::interpret(*kernel, operands, symbols_);
  }

  Bindings symbols_;
  int64_t devices_;
  std::optional<int64_t> only_rank_;  // if one device of several is run alone
};

}  // namespace

std::vector<Tensor> interpret(const Module& module, const std::vector<Tensor>& arguments) {
  std::vector<runtime::ArgumentType> types;
  types.reserve(arguments.size());
  for (const Tensor& argument : arguments) types.push_back({argument.dtype(), argument.shape()});
  return Interpreter(signature_of(module).bind(types), module.devices())
      .run_entry(module.entry(), arguments);
}

}  // namespace meshloom
