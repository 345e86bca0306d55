// StreamReductions turns the maximum, exponentials, sum and dot of attention into one softmax_dot,
// whose kernel never holds the scores. That op subtracts the scores' own peak. Where the program
// subtracts a greater m, as ring attention does, the results are scaled by exp(peak - m).
#include <algorithm>
#include <map>
#include <queue>

#include "passes/fusion/attention_match.h"
#include "passes/graph/dead_code.h"
#include "passes/pass.h"
#include "relax_like/ops/compose.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/softmax_dot.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

constexpr int64_t kMaxWidth = 512;  // of the values, and of the dot that gives the scores
constexpr int kMaxChain = 16;       // of the ops between that dot and the scores

bool is_narrow(const std::string& letters, const Shape& shape, const std::string& others) {
  SymInt width = 1;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (others.find(letters[d]) == std::string::npos) width = width * shape[d];
  }
  return width.is_constant() && width.constant() <= kMaxWidth;
}

// The way from `value` back to a dot, through elementwise ops and reshapes. Empty if there is none.
std::vector<const Node*> way_to_dot(const FusionView& graph, Value value, int budget = kMaxChain) {
  const Node* node = graph.producer(value);
  if (node == nullptr || budget == 0) return {};
  if (node->op->name == "dot") return {node};
  if (!node->op->elementwise && node->op != &kReshape) return {};
  for (const Value operand : node->operands) {
    if (graph.users(operand).size() > 1) continue;
    std::vector<const Node*> way = way_to_dot(graph, operand, budget - 1);
    if (way.empty()) continue;
    way.push_back(node);
    return way;
  }
  return {};
}

struct Attention : AttentionMatch {
  std::vector<const Node*> way;  // from the first dot to the scores
};

std::vector<Attention> find_attention(const FusionView& graph) {
  const Function& function = graph.function();
  std::vector<Attention> all;
  for (const Node* node : graph.post_order()) {
    const std::optional<AttentionMatch> found = match_attention(graph, *node);
    if (!found) continue;
    std::vector<const Node*> way = way_to_dot(graph, found->scores);
    if (way.empty()) continue;
    const Einsum first = Einsum::parse(std::get<std::string>(way[0]->attrs.at("spec")));
    if (is_narrow(first.lhs, function.type_of(way[0]->operands[0]).shape, first.result) &&
        is_narrow(found->spec.rhs, function.type_of(found->values).shape, found->spec.lhs)) {
      all.push_back({*found, std::move(way)});
    }
  }
  return all;
}

// An order of the nodes in which each maximum follows its values, and that is otherwise as near to
// the old one as can be. Short if there is none.
std::vector<int> order_for(const Function& function, const std::vector<Attention>& all) {
  const std::vector<int> producers = function.producers();
  std::vector<std::vector<int>> followers(function.nodes.size());
  std::vector<int> missing(function.nodes.size());
  const auto require = [&](int early, int64_t late) {
    if (early < 0) return;
    followers[early].push_back(static_cast<int>(late));
    ++missing[late];
  };
  for (const Attention& found : all) {
    require(producers[found.values], found.max - function.nodes.data());
  }
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0, last_communication = -1; i < std::ssize(function.nodes); ++i) {
    for (const Value operand : function.nodes[i].operands) require(producers[operand], i);
    if (communicates(function.nodes[i])) require(std::exchange(last_communication, i), i);
    if (missing[i] == 0) ready.push(i);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int next : followers[order.back()]) {
      if (--missing[next] == 0) ready.push(next);
    }
  }
  return order;
}

class Rewriter {
 public:
  Rewriter(const Function& function, const std::vector<Attention>& all)
      : function_(function),
        out_(function.name, function.location),
        moved_(function.values.size()) {
    for (const Attention& found : all) {
      for (const Node* node : {found.max, found.sum, found.dot}) parts_[node] = &found;
    }
  }

  FunctionPtr run(const std::vector<int>& order) {
    for (const Param& param : function_.params) {
      out_.set_location(param.location);
      moved_[param.value] = out_.param(function_.values[param.value].name,
                                       function_.type_of(param.value), param.donated);
    }
    for (const int i : order) {
      const Node& node = function_.nodes[i];
      out_.set_location(node.location);
      const std::vector<Value> made =
          parts_.contains(&node) ? std::vector{replace(node, *parts_[&node])}
                                 : out_.copy(function_, node, lookup(moved_, node.operands));
      for (size_t r = 0; r < made.size(); ++r) moved_[node.results[r]] = made[r];
    }
    return out_.finish(lookup(moved_, function_.results), function_.global);
  }

 private:
  Value as_type_of(Value value, Value original) {
    const Type& type = function_.type_of(original);
    return converted(out_, out_.reshape(value, type.shape), type.dtype);
  }

  // The ops after the first dot are done again in the shape of the weights. Where that is the
  // dot's own, as around a batched matmul, no reshape then parts them from it.
  Value scores_of(const Attention& found) {
    const Shape& shape = function_.type_of(found.weights).shape;
    Value last = found.way[0]->results[0];
    Value scores = out_.reshape(moved_[last], shape);
    for (const Node* node : std::span(found.way).subspan(1)) {
      std::vector<Value> operands;
      for (const Value operand : node->operands) {
        operands.push_back(operand == last ? scores : out_.reshape(moved_[operand], shape));
      }
      if (node->op != &kReshape) scores = out_.add(*node->op, operands, node->attrs)[0];
      last = node->results[0];
    }
    return converted(out_, scores, DType::F32);
  }

  // From one value for each row to the shape of the dot's result.
  Value spread(Value rows, const Attention& found) {
    Shape dims;
    for (const char letter : found.spec.lhs) {
      const size_t place = found.spec.result.find(letter);
      if (place != std::string::npos) dims.emplace_back(static_cast<int64_t>(place));
    }
    const Shape& shape = function_.type_of(found.dot->results[0]).shape;
    return out_.op("broadcast", {rows}, {{"shape", shape}, {"dims", dims}});
  }

  Value replace(const Node& node, const Attention& found) {
    std::vector<Value>& streamed = streamed_[&found];
    if (&node == found.max) {
      streamed = out_.add(kSoftmaxDot, {scores_of(found), moved_[found.values]},
                          {{"spec", found.spec.str()}});
      return as_type_of(streamed[0], node.results[0]);
    }
    const Value peak = streamed[0];
    const Value total = streamed[1];
    const Value mix = streamed[2];
    const Value shift =
        converted(out_, out_.reshape(moved_[found.shift], out_.type_of(peak).shape), DType::F32);
    const Value scale = out_.op("exp", {out_.op("sub", {peak, shift})});
    const Value sum = out_.op("mul", {total, scale});
    if (&node == found.sum) return as_type_of(sum, node.results[0]);
    const Value factor = found.is_divided ? out_.op("div", {scale, sum}) : scale;
    return as_type_of(out_.op("mul", {mix, spread(factor, found)}), node.results[0]);
  }

  const Function& function_;
  Builder out_;
  std::vector<Value> moved_;
  std::map<const Node*, const Attention*> parts_;
  std::map<const Attention*, std::vector<Value>> streamed_;
};

FunctionPtr stream_in(const Function& body) {
  const std::vector<Attention> all = find_attention(FusionView(body));
  const std::vector<int> order = all.empty() ? std::vector<int>() : order_for(body, all);
  if (all.empty() || order.size() < body.nodes.size())
    return std::make_shared<const Function>(body);
  return drop_dead_code(*Rewriter(body, all).run(order));
}

FunctionPtr stream_reductions(const Function& function, const Module&, const PassContext& context) {
  if (context.target.kind != tir::Target::Kind::Cpu) {
    return std::make_shared<const Function>(function);
  }
  return map_bodies(function, stream_in);
}

const RegisterPass kRegister{{
    .name = "StreamReductions",
    .summary = "Turns attention into one reduction over the keys, which stores no scores.",
    .needs = {"LowerDistIR"},
    .run = for_each_function(stream_reductions),
}};

}  // namespace
}  // namespace meshloom
