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

// The axes that the manual computations around an op have made manual.
struct Manual {
  MeshPtr mesh;  // null outside them
  Axes axes;
  bool on_elements = false;  // in the region of a reduction, a sort or the like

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
  // The sharding that allows any layout.
  std::optional<Sharding> open(size_t rank) const;

  // Those with axes, among them the ones that were written inside shardings.
  const std::vector<MeshPtr>& meshes() const { return meshes_; }

  Manual manual;  // of the op that is being read

 private:
  Mesh parse_mesh_attribute(std::string name);
  void add(const MeshPtr& mesh);
  MeshPtr parse_mesh_reference();
  std::optional<Sharding> parse_sharding();
  Sharding::Dim parse_dim(const Mesh& mesh);
  Axes parse_axes(const Mesh& mesh);
  void parse_axis_sets(Sharding& sharding);

  Lexer& lexer_;
  std::map<std::string, MeshPtr> by_name_;
  std::vector<MeshPtr> meshes_;
};

}  // namespace meshloom::stablehlo
