// Reads the meshes and shardings of Shardy's dialect, `sdy`.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/lexer.h"
#include "relax_like/sharding.h"
#include "relax_like/stablehlo/syntax.h"

namespace meshloom::stablehlo {

// The axes that are manual around an op: by manual computations, or because each device of a grid
// of replicas by partitions runs it.
struct Manual {
  enum class Origin : uint8_t { Shardy, ModuleAttributes, RunParallel };
  // The devices whose programs send, and receive, on a channel without naming their peers.
  struct Ends {
    Extents senders;
    Extents receivers;
  };

  MeshPtr mesh;  // null in global code
  Axes axes;
  bool on_elements = false;  // in the region of a reduction, a sort or the like
  Origin origin = Origin::Shardy;
  int64_t replicas = 1;
  std::map<int64_t, Ends> channels;

  int64_t partitions() const { return mesh->devices() / replicas; }
  bool is_per_device() const { return mesh != nullptr && size_of(axes) == mesh->devices(); }
  bool has_layouts() const { return !is_per_device() && !on_elements; }
  std::string str() const;
};

// A sharding is read as nothing in code that has no layouts, and on a mesh with no axes, which is a
// placeholder or a single device.
class Shardy {
 public:
  Shardy(Lexer& lexer, const std::vector<NamedMesh>& meshes);

  // `#sdy.sharding<@mesh, [{"x"}, {?}]>`, with or without what precedes the `<`.
  std::optional<Sharding> sharding(const Token& start);
  // `#sdy.sharding_per_value<[<@mesh, [...]>, ...]>`, or the list alone.
  std::vector<std::optional<Sharding>> shardings(const Token& start);

  // `#sdy<manual_axes{"x", "y"}>`, or the braces alone.
  Axes axis_set(const Token& start, const Mesh& mesh);
  // The ids of the devices in each group of
  // `#stablehlo.replica_group_mesh_axes<mesh = @m, axes = [#stablehlo.axis_ref<name = "x">]>`.
  std::vector<Extents> groups(const Token& start);
  // The sharding that allows any layout.
  std::optional<Sharding> open(size_t rank) const;

  // Those with axes, among them the ones that were written inside shardings.
  const std::vector<MeshPtr>& meshes() const { return meshes_; }

  // Takes them off that list. Groups can still name them.
  void keep_meshes_for_groups() { meshes_.clear(); }

  // All axes of a mesh that has these devices in the order of their ranks. It is added if need be.
  Manual grid(int64_t replicas, int64_t partitions, Manual::Origin origin);

  Manual manual;  // of the op that is being read

 private:
  Mesh parse_mesh_attribute(std::string name);
  void add(const MeshPtr& mesh);
  MeshPtr add_unnamed(Mesh mesh);
  MeshPtr parse_mesh_reference();
  std::optional<Sharding> parse_sharding();
  Sharding::Dim parse_dim(const Mesh& mesh);
  Axes parse_axes(const Mesh& mesh);
  Axis parse_axis_reference(const Mesh& mesh);
  void parse_axis_sets(Sharding& sharding);

  Lexer& lexer_;
  std::map<std::string, MeshPtr> by_name_;
  std::vector<MeshPtr> meshes_;
};

}  // namespace meshloom::stablehlo
