// Decides which values are stored. Each stored value becomes the root of a fusion, which
// holds every op on the way back to other stored values.
//
// Nodes are visited last first, so a node knows each place at which its users would evaluate it.
// In `gelu(dot(x, w) + b)` every op is needed at one place, the root's own index, so all join the
// root's fusion, the dot too. In `x - mean(x)` the mean is needed once for each column, and is
// stored. The moves that feed a dot form fusions nested in the dot's. So do the operands of a
// softmax_dot, whose scores may hold a dot of their own.
#include "passes/fusion/inline_ops.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <set>

#include "passes/fusion/fusion_view.h"
#include "passes/fusion/overwrites.h"
#include "passes/graph/dead_code.h"
#include "relax_like/builder.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

using Kind = Traits::Kind;

constexpr int kNever = std::numeric_limits<int>::max();
constexpr int kMaxFreeCost = 24;  // of a value made from no tensor, such as a causal mask
constexpr size_t kMaxMoveCopies = 16;
constexpr int kMaxDivisions = 3;     // each reshape may multiply the size of an index by its rank
constexpr int kMaxRepeatedCost = 4;  // of the arithmetic that is done again rather than stored
constexpr int kMaxSpreadCost = 2;
constexpr int64_t kShortestRun = 16;  // of elements, that still fills a vector

// One place at which a fusion evaluates a node.
struct Site {
  int root;      // the fusion, as the index of its root node
  int path = 0;  // equal for equal indices; 0 for the root's own
  bool repeated = false;
  bool feeds_dot = false;
  bool fans_out = false;  // a move on the way to the root repeats it, as windows do
  int copied_cost = 0;    // the arithmetic between here and the root that other sites do as well
  int divisions = 0;      // the reads between here and the root that divide an index

  bool operator<(const Site& other) const {
    return std::pair(root, path) < std::pair(other.root, other.path);
  }
};

class Planner {
 public:
  Planner(const Function& function, std::vector<Traits> traits, int64_t max_ops)
      : graph_(function),
        max_ops_(max_ops),
        viewed_(viewed_values(function)),
        traits_(std::move(traits)),
        sites_(function.nodes.size()),
        stored_(function.nodes.size()),
        sizes_(function.nodes.size()),
        reduces_(function.nodes.size()) {
    for (int i = 0; i < std::ssize(function.nodes); ++i) {
      const Node& node = function.nodes[i];
      free_costs_.push_back(free_cost(node, traits_[i]));
      for (const Value base : overwritten_by(node, traits_[i])) overwriters_[viewed_[base]] = i;
    }
    for (int i = 0; i < std::ssize(function.nodes); ++i) deadlines_.push_back(deadline(i));
    for (const Value result : function.results) store(result);
    for (int i = static_cast<int>(function.nodes.size()) - 1; i >= 0; --i) place(i);
  }

  const Traits& traits(Value value) const { return traits_[position_of(value)]; }
  const Node& node(Value value) const { return *graph_.producer(value); }
  bool is_stored(Value value) const {
    return position_of(value) < 0 || stored_[position_of(value)];
  }

 private:
  const Node& member(int i) const { return *graph_.post_order()[i]; }
  // Of its producer, or -1 for a parameter.
  int position_of(Value value) const {
    const Node* producer = graph_.producer(value);
    return producer == nullptr ? -1 : static_cast<int>(producer - &member(0));
  }

  bool is_free(Value value) const {
    return position_of(value) >= 0 && free_costs_[position_of(value)] <= kMaxFreeCost;
  }

  int free_cost(const Node& node, const Traits& traits) const {
    if (traits.kind != Kind::Map) return kMaxFreeCost + 1;
    int cost = traits.cost + 1;
    for (const Traits::Read& read : traits.reads) {
      const Value operand = node.operands[read.operand];
      if (!is_free(operand)) return kMaxFreeCost + 1;
      cost += free_costs_[position_of(operand)];
    }
    return cost;
  }

  // The first node after `i` that could overwrite one of its operands.
  int next_overwrite(int i) const {
    int first = kNever;
    for (const Value operand : member(i).operands) {
      const auto found = overwriters_.find(viewed_[operand]);
      if (found != overwriters_.end() && found->second > i) first = std::min(first, found->second);
    }
    return first;
  }

  // The same, counting what is read by the maps that feed `i`.
  int deadline(int i) const {
    int first = next_overwrite(i);
    for (const Value operand : member(i).operands) {
      const int producer = position_of(operand);
      if (producer >= 0 && traits_[producer].kind == Kind::Map && deadlines_[producer] > i) {
        first = std::min(first, deadlines_[producer]);
      }
    }
    return first;
  }

  // Fusing delays a read. Delayed up to an update, it would have the whole operand copied first.
  // If a reduction lies on the way, its result is the smallest thing to store instead.
  bool spoils_an_update(int i) const {
    return !sites_[i].empty() &&
           sites_[i].rbegin()->root >= (traits_[i].reduces() ? deadlines_[i] : next_overwrite(i));
  }

  void store(Value value) {
    if (position_of(value) >= 0) stored_[position_of(value)] = true;
  }

  bool is_small(Value value) const {
    if (position_of(value) < 0 || traits(value).kind != Kind::Map) return false;
    return is_free(value) || (traits(value).cost == 0 &&
                              std::ranges::all_of(traits(value).reads, &Traits::Read::repeated));
  }

  // Computing the node again reads no more than loading it would: one tensor, and broadcasts.
  bool is_worth_repeating(int i) const {
    const auto is_large = [&](const Traits::Read& read) {
      return !is_small(member(i).operands[read.operand]);
    };
    return sites_[i].size() <= 3 && std::ranges::count_if(traits_[i].reads, is_large) <= 1 &&
           std::ranges::all_of(sites_[i], [&](const Site& site) {
             return site.copied_cost + traits_[i].cost <= kMaxRepeatedCost;
           });
  }

  // Whether all that the node is made from, but for broadcasts, is narrower than it. A dot that
  // computes it as it goes then reads fewer bytes.
  bool dequantises(int i) const {
    const auto width = [&](Value value) {
      return byte_width(graph_.function().type_of(value).dtype);
    };
    Value source = member(i).results[0];
    const int64_t own = width(source);
    for (int steps = 0; steps < kMaxRepeatedCost + 2 && width(source) >= own; ++steps) {
      if (position_of(source) < 0 || traits(source).kind != Kind::Map) return false;
      std::vector<Value> large = node(source).operands;
      std::erase_if(large, [&](Value value) { return is_small(value); });
      if (large.size() != 1) return false;
      source = large[0];
    }
    return width(source) < own;
  }

  // Whether the node is a step or two on broadcasts, and larger than they are, as a mask is.
  bool spreads_cheaply(int i) const {
    const std::vector<Value>& operands = member(i).operands;
    const auto is_spread = [&](Value value) { return is_small(value) && !is_free(value); };
    return traits_[i].cost <= kMaxSpreadCost && std::ranges::any_of(operands, is_spread) &&
           std::ranges::all_of(operands, [&](Value value) { return is_small(value); });
  }

  // Whether the node joins tensors along a dimension so far inside that each lane picks its own.
  bool joins_within_vectors(int i) const {
    const Node& node = member(i);
    const Shape& shape = graph_.function().type_of(node.results[0]).shape;
    const auto is_a_part = [&](Value operand) {
      const Shape& part = graph_.function().type_of(operand).shape;
      const auto joint = std::ranges::mismatch(shape, part).in1;
      if (part.size() != shape.size() || joint == shape.end()) return false;
      const SymInt run = product(Shape(joint + 1, shape.end()));
      return run.is_constant() && run.constant() < kShortestRun;
    };
    return std::ranges::count_if(node.operands, is_a_part) > 1;
  }

  bool can_fuse(int i) const {
    const Traits& traits = traits_[i];
    const std::set<Site>& sites = sites_[i];
    const auto any_site = [&](const auto& test) { return std::ranges::any_of(sites, test); };
    if (std::ranges::any_of(traits.reads, &Traits::Read::divides) &&
        any_site([](const Site& site) { return site.divisions >= kMaxDivisions; })) {
      return false;
    }
    if (free_costs_[i] <= kMaxFreeCost) return true;
    if (spoils_an_update(i)) return false;
    if (any_site([&](const Site& site) { return sizes_[site.root] >= max_ops_; })) return false;
    if (traits.reduces()) {
      return sites.size() == 1 && sites.begin()->path == 0 && !reduces_[sites.begin()->root];
    }
    if (traits.kind != Kind::Map) return false;
    if (any_site(std::mem_fn(&Site::fans_out)) && joins_within_vectors(i)) return false;
    if (traits.cost == 0) return sites.size() <= kMaxMoveCopies;
    if (any_site(std::mem_fn(&Site::feeds_dot))) return dequantises(i) && is_worth_repeating(i);
    if (any_site(std::mem_fn(&Site::repeated))) return spreads_cheaply(i);
    return sites.size() == 1 || is_worth_repeating(i);
  }

  void place(int i) {
    const Node& node = member(i);
    const Traits& traits = traits_[i];
    stored_[i] = stored_[i] || !can_fuse(i);
    // A stored reshape is a view of its operand, and no kernel.
    if (traits.kind == Kind::Opaque || (stored_[i] && node.op == &kReshape)) {
      stored_[i] = true;
      for (const Value operand : node.operands) store(operand);
      return;
    }
    if (traits.kind == Kind::Update) store(node.operands[traits.base]);
    const std::set<Site> sites = stored_[i] ? std::set{Site{i}} : std::move(sites_[i]);
    for (const Site& site : sites) {
      ++sizes_[site.root];
      if (traits.reduces()) reduces_[site.root] = true;
      for (const Traits::Read& read : traits.reads) {
        const int producer = position_of(node.operands[read.operand]);
        if (producer < 0) continue;
        const bool streams = traits.kind == Kind::Stream;
        sites_[producer].insert({
            .root = site.root,
            .path = read.aligned && (traits.kind == Kind::Map || streams) ? site.path : ++paths_,
            .repeated = site.repeated || read.repeated,
            .feeds_dot =
                site.feeds_dot || traits.kind == Kind::Contraction || (streams && !read.aligned),
            .fans_out = site.fans_out || (read.repeated && traits.kind == Kind::Map),
            .copied_cost =
                site.copied_cost + (sites.size() > 1 || site.feeds_dot ? traits.cost : 0),
            .divisions = site.divisions + (read.divides ? 1 : 0),
        });
      }
    }
    // An operand that the block never reads still has to exist.
    for (int operand = 0; operand < std::ssize(node.operands); ++operand) {
      if (std::ranges::count(traits.reads, operand, &Traits::Read::operand) == 0 &&
          !is_free(node.operands[operand])) {
        store(node.operands[operand]);
      }
    }
  }

  FusionView graph_;
  int64_t max_ops_;  // of a fusion, not counting values that are free
  std::vector<Value> viewed_;
  std::vector<Traits> traits_;
  std::vector<int> free_costs_;
  std::vector<int> deadlines_;
  std::vector<std::set<Site>> sites_;
  std::vector<bool> stored_;
  std::vector<int> sizes_;            // by root
  std::vector<bool> reduces_;         // by root
  std::map<Value, int> overwriters_;  // the last node that could work in place on each value
  int paths_ = 0;
};

// Adds to `outer` the fusion that computes `root`. `outside` gives a stored value there.
std::vector<Value> outline(const Function& function, const Planner& plan, Value root,
                           Builder& outer, const std::function<Value(Value)>& outside) {
  Builder body("", plan.node(root).location);
  std::vector<Value> operands;
  std::map<Value, Value> inner;
  std::function<Value(Value)> inside;
  const auto add = [&](Value value) {
    const Kind kind = plan.traits(value).kind;
    std::vector<Value> arguments;
    for (const Value operand : plan.node(value).operands) {
      const bool nests =
          (kind == Kind::Contraction || kind == Kind::Stream) && !plan.is_stored(operand);
      arguments.push_back(nests ? outline(function, plan, operand, body, inside)[0]
                                : inside(operand));
    }
    return body.copy(function, plan.node(value), arguments);
  };
  inside = [&](Value value) {
    if (inner.contains(value)) return inner[value];
    if (!plan.is_stored(value)) return inner[value] = add(value)[0];
    operands.push_back(outside(value));
    return inner[value] = body.param(function.values[value].name, function.type_of(value));
  };
  const std::vector<Value> results = add(root);
  return outer.add(kFusion, operands, {}, {}, {body.finish(results)});
}

}  // namespace

FunctionPtr inline_ops(const Function& body, TraitsTable& table, int64_t max_ops) {
  Function function = *drop_dead_code(body);
  std::vector<Traits> traits;
  for (const Node& node : function.nodes) traits.push_back(table.of(OpCall::of(function, node)));
  delay_overwrites(function, traits);
  const Planner plan(function, std::move(traits), max_ops);
  // `rewrite` keeps parameters in order, and cannot look up the operands of fused nodes.
  std::vector<Value> moved(function.values.size());
  for (size_t i = 0; i < function.params.size(); ++i) {
    moved[function.params[i].value] = static_cast<Value>(i);
  }
  return rewrite(
      function,
      [&](Builder& builder, const Node& node, const std::vector<Value>& operands) -> Replacement {
        if (node.results.empty()) return std::nullopt;
        const Value root = node.results[0];
        if (!plan.is_stored(root)) return std::vector<Value>();
        const bool stays = plan.traits(root).kind == Kind::Opaque || node.op == &kReshape;
        std::vector<Value> results =
            stays ? builder.copy(function, node, operands)
                  : outline(function, plan, root, builder, [&](Value v) { return moved[v]; });
        for (size_t i = 0; i < results.size(); ++i) moved[node.results[i]] = results[i];
        return results;
      });
}

}  // namespace meshloom
