#include "relax_like/interpreter.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "relax_like/op.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/extern.h"
#include "relax_like/ops/manual.h"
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

using Values = std::vector<Shards>;

// Every value has a tensor for each device. In partly manual code each instance has a value of its
// own, and where devices go different ways, the tensors of those that are away mean nothing.
class Interpreter {
 public:
  Interpreter(Bindings symbols, int64_t devices)
      : symbols_(std::move(symbols)), devices_(devices), present_(devices) {
    std::iota(present_.begin(), present_.end(), 0);
  }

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

  Values split_all(const std::vector<Tensor>& tensors, const std::vector<Type>& types) const {
    Values all;
    all.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      all.push_back(types[i].sharding ? split_into_shards(tensors[i], *types[i].sharding)
                                      : Shards(devices_, tensors[i]));
    }
    return all;
  }

  // The whole tensors of the instance whose first device is `first`.
  std::vector<Tensor> join_all(Values all, const std::vector<Type>& types,
                               int64_t first = 0) const {
    const int64_t instance = runtime::coordinate(manual_, first);
    std::vector<Tensor> tensors;
    tensors.reserve(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      for (int64_t rank = 0; rank < devices_ && !manual_.empty(); ++rank) {
        all[i][rank] = all[i][runtime::group_of(manual_, rank)[instance]];
      }
      const Type& type = types[i];
      tensors.push_back(type.sharding
                            ? join_shards(all[i], *type.sharding, evaluate(type.shape, symbols_))
                            : all[i][first]);
    }
    return tensors;
  }

  // Takes the tensors of `ranks` from `made`. The first call fills in for all the other devices.
  static void merge(Values& values, const Values& made, const Extents& ranks) {
    if (values.empty()) values = made;
    for (size_t i = 0; i < made.size(); ++i) {
      for (const int64_t rank : ranks) values[i][rank] = made[i][rank];
    }
  }

  // Applies `action` to the whole tensors of each instance. It is also given a rank.
  template <typename Action>
  Values on_each_instance(const Values& in, const std::vector<Type>& from,
                          const std::vector<Type>& to, const Action& action) const {
    std::map<int64_t, Extents> instances;
    for (const int64_t rank : present_)
      instances[runtime::coordinate(manual_, rank)].push_back(rank);
    Values out;
    for (const auto& [instance, ranks] : instances) {
      merge(out, split_all(action(join_all(in, from, ranks[0]), ranks[0]), to), ranks);
    }
    return out;
  }

  Values relaid(Values values, const std::vector<Type>& from, const std::vector<Type>& to) const {
    const auto unchanged = [](std::vector<Tensor> whole, int64_t) { return whole; };
    for (size_t i = 0; i < values.size(); ++i) {
      if (from[i] == to[i]) continue;
      values[i] = on_each_instance({values[i]}, {from[i]}, {to[i]}, unchanged)[0];
    }
    return values;
  }

  Values run_global(const Function& function, const Values& arguments) {
    return run_nodes(function, arguments, [&](const OpCall& call, const Values& in) {
      if (&call.op == &kLocal) {
        return call.has("over") ? run_manual(call, in) : run_per_device(*call.regions[0], in);
      }
      if (is_control_flow(call.op)) return run_control(call, in, View::Global);
      if (const Function* body = body_of(call))
        return enter(*body, in, call.operands, call.results);
      if (per_device_twin(call.op) != nullptr) return between_instances(call, in);
      return on_each_instance(
          in, call.operands, call.results, [&](const auto& whole, int64_t rank) {
            return is_layout_change(call.op) ? whole : compute(call, whole, rank);
          });
    });
  }

  Values enter(const Function& body, const Values& in, const std::vector<Type>& from,
               const std::vector<Type>& to) {
    return relaid(run_global(body, relaid(in, from, body.param_types())),
                  body.types_of(body.results), to);
  }

  Values run_manual(const OpCall& call, const Values& in) const {
    const Axes& axes = group_axes(call);
    const auto seen_inside = [&](std::vector<Type> types) {
      for (Type& type : types) type = inside_manual(type, axes);
      return types;
    };
    Interpreter inner = *this;
    std::ranges::copy(device_axes(axes), std::back_inserter(inner.manual_));
    return inner.enter(*call.regions[0], in, seen_inside(call.operands), seen_inside(call.results));
  }

  // Each device exchanges the whole value of its instance.
  Values between_instances(const OpCall& call, const Values& in) const {
    const OpCall whole{*per_device_twin(call.op),
                       {call.operands[0].plain()},
                       call.attrs,
                       {},
                       {call.results[0].plain()}};
    return relaid(communicate(whole, relaid(in, call.operands, whole.operands)), whole.results,
                  call.results);
  }

  Values communicate(const OpCall& call, const Values& in) const {
    const runtime::Collective collective = collective_of(call);
    const auto is_here = [&](int64_t rank) { return std::ranges::binary_search(present_, rank); };
    for (const Extents& group : collective.groups) {
      if (std::ranges::any_of(group, is_here) && !std::ranges::all_of(group, is_here)) {
        fail("the devices have taken different ways, so they cannot meet here");
      }
    }
    return {exchange(collective, in[0], evaluate(call.results[0].shape, symbols_))};
  }

  // All devices run each op before any runs the next, so a collective is a plain function.
  Values run_per_device(const Function& function, const Values& arguments) {
    return run_nodes(function, arguments, [&](const OpCall& call, const Values& in) {
      if (const Function* body = body_of(call)) return run_per_device(*body, in);
      if (is_control_flow(call.op)) return run_control(call, in, View::PerDevice);
      if (is_collective(call.op)) return communicate(call, in);
      Values out(call.results.size());
      for (const int64_t rank : present_) {
        std::vector<Tensor> operands;
        operands.reserve(in.size());
        for (const Shards& shards : in) operands.push_back(shards[rank]);
        const std::vector<Tensor> made = compute(call, operands, rank);
        for (size_t i = 0; i < made.size(); ++i) {
          out[i].resize(devices_, made[i]);
          out[i][rank] = made[i];
        }
      }
      return out;
    });
  }

  Interpreter among(Extents ranks) const {
    Interpreter fewer = *this;
    fewer.present_ = std::move(ranks);
    return fewer;
  }

  Values run_region(const Function& region, const OpCall& call, const Values& state,
                    const std::vector<Type>& wanted, View view) {
    return view == View::PerDevice ? run_per_device(region, state)
                                   : enter(region, state, call.operands, wanted);
  }

  Values run_control(const OpCall& call, const Values& in, View view) const {
    return &call.op == &kCase ? run_case(call, in, view) : run_loop(call, in, view);
  }

  Values run_case(const OpCall& call, const Values& in, View view) const {
    const Shards index = relaid({in[0]}, {call.operands[0]}, {call.operands[0].plain()})[0];
    std::map<uint64_t, Extents> branches;
    for (const int64_t rank : present_) {
      branches[std::min<uint64_t>(index[rank].at(0).to_int(), call.regions.size() - 1)].push_back(
          rank);
    }
    Values out;
    for (const auto& [branch, ranks] : branches) {
      merge(out, among(ranks).run_region(*call.regions[branch], call, in, call.results, view),
            ranks);
    }
    return out;
  }

  Values run_loop(const OpCall& call, Values state, View view) const {
    Interpreter looping = *this;
    const int64_t count = call.has("count") ? call.attr<SymInt>("count").evaluate(symbols_) : 0;
    for (int64_t trip = 0; &call.op == &kWhile || trip < count; ++trip) {
      if (&call.op == &kWhile) {
        const Shards goes_on =
            looping.run_region(*call.regions[0], call, state, {{DType::Bool}}, view)[0];
        std::erase_if(looping.present_,
                      [&](int64_t rank) { return goes_on[rank].at(0).to_int() == 0; });
        if (looping.present_.empty()) break;
      }
      merge(state, looping.run_region(*call.regions.back(), call, state, call.operands, view),
            looping.present_);
    }
    state.resize(call.results.size());
    return relaid(state, call.operands, call.results);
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
  Extents present_;             // the devices that have come this way, in order
  runtime::DeviceAxes manual_;  // of the partly manual code that is being run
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
