#include "passes/distributed/propagation/groups.h"

#include <algorithm>

#include "passes/distributed/axes.h"
#include "relax_like/ops/control.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"

namespace meshloom::distributed {
namespace {

// What both annotations allow, if there is such a layout.
std::optional<Sharding> both(Sharding a, const Sharding& b) {
  const auto allows = [](const Sharding::Dim& wish, const Sharding::Dim& other) {
    return wish.axes == other.axes || (wish.open && starts_with(other.axes, wish.axes));
  };
  for (size_t d = 0; d < a.dims.size(); ++d) {
    Sharding::Dim& dim = a.dims[d];
    if (!allows(dim, b.dims[d]) && !allows(b.dims[d], dim)) return std::nullopt;
    dim.open = dim.open && b.dims[d].open;
    for (size_t i = dim.axes.size(); i < b.dims[d].axes.size(); ++i) {
      if (!a.can_take(b.dims[d].axes[i])) return std::nullopt;
      dim.axes.push_back(b.dims[d].axes[i]);
      dim.priority = b.dims[d].priority;
    }
  }
  const auto include = [&](Axes& own, const Axes& more) {
    return std::ranges::all_of(more, [&](const Axis& axis) {
      if (a.can_take(axis)) own.push_back(axis);
      return contains(own, axis);
    });
  };
  if (a.partial.empty()) a.reducer = b.reducer;
  const bool agrees = (b.partial.empty() || a.reducer == b.reducer) &&
                      include(a.partial, b.partial) && include(a.forbidden, b.forbidden);
  return agrees ? std::optional(a) : std::nullopt;
}

const SymInt* group_id(const Node& node) {
  const auto found = node.attrs.find("group");
  return node.op == &kAnnotateSharding && found != node.attrs.end()
             ? &std::get<SymInt>(found->second)
             : nullptr;
}

// What one place says of a value in a group.
struct Claim {
  Type type;
  Location location;
};

struct Member {
  SymInt group;
  Claim own;
  Claim operand;
  const Node* manual;  // the partly manual code that it is in, if any
};

class GroupFinder {
 public:
  explicit GroupFinder(Layouts& layouts) : layouts_(layouts) {}

  Groups run(const Function& function) {
    visit(function, nullptr);
    std::map<SymInt, std::vector<const Member*>> joined;
    for (const Member& member : members_) joined[leader_of(member.group)].push_back(&member);
    Groups groups;
    for (const auto& [leader, members] : joined) {
      const Group& group = groups.all.emplace_back(Group{agreement_of(members), members.size()});
      for (const Member* member : members) groups.by_id[member->group] = &group;
    }
    return groups;
  }

 private:
  SymInt leader_of(SymInt group) const {
    while (follows_.contains(group)) group = follows_.at(group);
    return group;
  }

  void visit(const Function& function, const Node* manual) {
    const std::vector<int> producers = function.producers();
    for (const Node& node : function.nodes) {
      for (size_t i = 0; has_bodies(node) && i < node.regions.size(); ++i) {
        visit(*node.regions[i], node.op == &kLocal ? &node : manual);
      }
      const SymInt* group = group_id(node);
      if (group == nullptr) continue;
      const Value operand = node.operands[0];
      const Node* source = producers[operand] < 0 ? nullptr : &function.nodes[producers[operand]];
      const Location& defined =
          source ? source->location
                 : std::ranges::find(function.params, operand, &Param::value)->location;
      members_.push_back({*group,
                          {function.type_of(node.results[0]), node.location},
                          {function.type_of(operand), defined},
                          manual});
      const SymInt* other = source ? group_id(*source) : nullptr;
      if (other != nullptr && leader_of(*other) != leader_of(*group)) {
        follows_.emplace(leader_of(*group), leader_of(*other));
      }
    }
  }

  Sharding annotation_of(const Claim& claim) {
    const Type& type = claim.type;
    return type.sharding ? layouts_[layouts_.id(*type.sharding)] : layouts_.open(type.rank());
  }

  Sharding agreement_of(const std::vector<const Member*>& members) {
    const Member& first = *members[0];
    Sharding agreed = layouts_.open(first.own.type.rank());
    std::vector<const Claim*> heard;  // those that have added something
    for (const Member* member : members) {
      if (member->own.type.shape != first.own.type.shape || member->manual != first.manual) {
        fail_at(member->own.location, "{} cannot share a layout with {} at {}{}",
                member->own.type.plain(), first.own.type.plain(), first.own.location.str(),
                member->manual != first.manual ? ", across the border of manual code" : "");
      }
      for (const Claim* claim : {&member->operand, &member->own}) {
        const std::optional<Sharding> more = both(agreed, annotation_of(*claim));
        if (!more) contradict(*claim, heard);
        if (*more != agreed) heard.push_back(claim);
        agreed = *more;
      }
    }
    return agreed;
  }

  [[noreturn]] void contradict(const Claim& claim, const std::vector<const Claim*>& heard) {
    const auto rival = std::find_if(heard.begin(), heard.end() - 1, [&](const Claim* other) {
      return !both(annotation_of(*other), annotation_of(claim));
    });
    fail_at(claim.location, "the annotation {} contradicts {} at {}, and both bind one layout",
            *claim.type.sharding, *(*rival)->type.sharding, (*rival)->location.str());
  }

  Layouts& layouts_;
  std::vector<Member> members_;
  std::map<SymInt, SymInt> follows_;
};

}  // namespace

Groups groups_of(const Function& function, Layouts& layouts) {
  return GroupFinder(layouts).run(function);
}

}  // namespace meshloom::distributed
