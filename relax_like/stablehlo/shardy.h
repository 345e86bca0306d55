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

// A sharding on a mesh with no axes is a placeholder, and is read as nothing.
class Shardy {
 public:
  Shardy(Lexer& lexer, const std::vector<NamedMesh>& meshes);

  // `#sdy.sharding<@mesh, [{"x"}, {?}]>`, with or without what precedes the `<`.
  std::optional<Sharding> sharding(const Token& start);
  // `#sdy.sharding_per_value<[<@mesh, [...]>, ...]>`
  std::vector<std::optional<Sharding>> shardings(const Token& start);

  // Those with axes, among them the ones that were written inside shardings.
  const std::vector<MeshPtr>& meshes() const { return meshes_; }

 private:
  Mesh parse_mesh_attribute(std::string name);
  void add(const MeshPtr& mesh);
  MeshPtr parse_mesh_reference();
  std::optional<Sharding> parse_sharding();
  Sharding::Dim parse_dim(const Mesh& mesh);
  void parse_axis_sets(Sharding& sharding);

  Lexer& lexer_;
  std::map<std::string, MeshPtr> by_name_;
  std::vector<MeshPtr> meshes_;
};

}  // namespace meshloom::stablehlo
