// Layouts by number, so that propagation compares integers and prices each move once.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "core/facts.h"
#include "relax_like/ir.h"

namespace meshloom::distributed {

using LayoutId = int;
using TypeId = int;

// The price of one step of an op's loops, in bytes sent. A matmul is all but never repeated to save
// traffic. Other work is, unless it is far larger than what would be sent.
constexpr double kPriceOfAMultiplyAdd = 1;
constexpr double kPriceOfAStep = 1.0 / 64;

// An annotation without what is only meant for propagation.
Sharding closed(Sharding layout);
// The layout nearest to `actual` that the annotation `wish` allows.
Sharding settle(Sharding wish, const Sharding& actual);

// How a tensor gets from where it is made to every layout in which it is needed.
struct Route {
  std::map<LayoutId, LayoutId> sources;  // of each copy
  double cost = 0;                       // in bytes sent
  bool sends = false;
};

// Every layout here is on one mesh, and in pieces (passes/distributed/axes.h).
class Layouts {
 public:
  Layouts(const Module& module, MeshPtr mesh);

  const MeshPtr& mesh() const { return mesh_; }
  const Facts& facts() const { return facts_; }
  const Bindings& sizes() const { return sizes_; }  // at which costs are taken

  LayoutId id(const Sharding& layout);
  const Sharding& operator[](LayoutId id) const { return layouts_[id]; }
  const Sharding& spelled(LayoutId id) const { return spelled_[id]; }  // as it goes into a type
  Sharding open(size_t rank) const;                                    // allows any layout

  TypeId type_id(const Type& type);
  const Type& type(TypeId id) const { return types_[id]; }

  // By how many bytes a shard is larger in `to`, or else 0.
  double growth(TypeId type, LayoutId from, LayoutId to) const;

  // `needed` is sorted.
  const Route& route(TypeId type, LayoutId home, const std::vector<LayoutId>& needed);

 private:
  double bytes_to_move(TypeId type, LayoutId from, LayoutId to);
  Route route_by(TypeId type, LayoutId home, LayoutId first, std::vector<LayoutId> needed);

  MeshPtr mesh_;
  Facts facts_;
  Bindings sizes_;
  std::deque<Sharding> layouts_;
  std::deque<Sharding> spelled_;
  std::unordered_map<std::string, LayoutId> ids_;
  std::deque<Type> types_;
  std::map<std::pair<DType, Shape>, TypeId> type_ids_;
  std::map<std::tuple<TypeId, LayoutId, LayoutId>, double> moves_;
  std::map<std::tuple<TypeId, LayoutId, std::vector<LayoutId>>, Route, std::less<>> routes_;
};

}  // namespace meshloom::distributed
