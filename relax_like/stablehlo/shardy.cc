#include "relax_like/stablehlo/shardy.h"

#include <charconv>

#include "core/literal.h"
#include "relax_like/rank_groups.h"
#include "relax_like/text/type_parser.h"

namespace meshloom::stablehlo {
namespace {

using Kind = Token::Kind;

// Moves past `#sdy.name<`, or a bare `<`.
void open_attribute(Lexer& lexer, std::string_view name) {
  if (lexer.accept("#")) lexer.expect(name);
  lexer.expect("<");
}

}  // namespace

std::string Manual::str() const {
  std::string text =
      fmt::format("{}[{}]{}{}", mesh ? spell(mesh->name) : "", join(axes), on_elements, replicas);
  for (const auto& [channel, ends] : channels) {
    text += fmt::format("({}: {} to {})", channel, join(ends.senders), join(ends.receivers));
  }
  return text;
}

Shardy::Shardy(Lexer& lexer, const std::vector<NamedMesh>& meshes) : lexer_(lexer) {
  for (const NamedMesh& mesh : meshes) {
    const std::string name = mesh.name.value();
    if (by_name_.contains(name)) {
      fail_at(mesh.name.location, "expected a new name, found a second mesh {}", mesh.name);
    }
    add(std::make_shared<const Mesh>(
        lexer_.read_at(mesh.value, [&] { return parse_mesh_attribute(name); })));
  }
}

std::optional<Sharding> Shardy::sharding(const Token& start) {
  return lexer_.read_at(start, [&] { return parse_sharding(); });
}

std::vector<std::optional<Sharding>> Shardy::shardings(const Token& start) {
  return lexer_.read_at(start, [&] {
    std::vector<std::optional<Sharding>> list;
    if (!lexer_.at("[")) open_attribute(lexer_, "sdy.sharding_per_value");
    lexer_.list("[", "]", [&] { list.push_back(parse_sharding()); });
    return list;
  });
}

Axes Shardy::axis_set(const Token& start, const Mesh& mesh) {
  return lexer_.read_at(start, [&] {
    if (!lexer_.at("{")) {
      open_attribute(lexer_, "sdy");
      lexer_.expect("manual_axes");
    }
    return parse_axes(mesh);
  });
}

std::vector<Extents> Shardy::groups(const Token& start) {
  return lexer_.read_at(start, [&] {
    lexer_.expect("#");
    lexer_.expect(Kind::Word, "groups along the axes of a mesh");
    for (const char* text : {"<", "mesh", "="}) lexer_.expect(text);
    const MeshPtr mesh = parse_mesh_reference();
    for (const char* text : {",", "axes", "="}) lexer_.expect(text);
    Sharding along{mesh, {{}}};
    lexer_.list("[", "]", [&] { along.dims[0].axes.push_back(parse_axis_reference(*mesh)); });
    along.check(1);
    const Extents ids = device_ids_of(*mesh);
    std::vector<Extents> rows = groups_along(*mesh, along.dims[0].axes);
    for (Extents& row : rows) {
      for (int64_t& member : row) member = ids[member];
    }
    return rows;
  });
}

Manual Shardy::grid(int64_t replicas, int64_t partitions, Manual::Origin origin) {
  Mesh wanted{"grid", {{"replica", replicas}, {"partition", partitions}}};
  wanted.check();
  const MeshPtr mesh = meshes_.empty() ? add_unnamed(wanted) : meshes_[0];
  if (device_ids_of(*mesh) != device_ids_of(wanted)) {
    fail("{} replicas by {} partitions are not the {} devices of @{}, in their order", replicas,
         partitions, mesh->devices(), mesh->name);
  }
  return {.mesh = mesh, .axes = axes_of(*mesh), .origin = origin, .replicas = replicas};
}

std::optional<Sharding> Shardy::open(size_t rank) const {
  if (meshes_.empty() || !manual.has_layouts()) return std::nullopt;
  return Sharding{manual.mesh ? manual.mesh : meshes_[0],
                  std::vector(rank, Sharding::Dim{.open = true})};
}

Mesh Shardy::parse_mesh_attribute(std::string name) {
  open_attribute(lexer_, "sdy.mesh");
  Mesh mesh = parse_mesh(lexer_, std::move(name));
  lexer_.expect(">");
  return mesh;
}

void Shardy::add(const MeshPtr& mesh) {
  by_name_[mesh->name] = mesh;
  if (!mesh->dims.empty()) meshes_.push_back(mesh);
}

// Its name is a hint.
MeshPtr Shardy::add_unnamed(Mesh mesh) {
  const std::string hint = mesh.name;
  for (int i = 1; by_name_.contains(mesh.name); ++i) mesh.name = fmt::format("{}_{}", hint, i);
  auto added = std::make_shared<const Mesh>(std::move(mesh));
  add(added);
  return added;
}

MeshPtr Shardy::parse_mesh_reference() {
  if (!lexer_.accept("mesh")) {
    const auto found = by_name_.find(lexer_.peek().value());
    if (!lexer_.at(Kind::Global) || found == by_name_.end()) lexer_.expected("a declared mesh");
    lexer_.next();
    return found->second;
  }
  Mesh mesh = parse_mesh_attribute("mesh");
  for (const auto& [name, known] : by_name_) {
    if (known->dims == mesh.dims && known->device_ids == mesh.device_ids) return known;
  }
  return add_unnamed(std::move(mesh));
}

std::optional<Sharding> Shardy::parse_sharding() {
  const Location where = lexer_.peek().location;
  open_attribute(lexer_, "sdy.sharding");
  Sharding sharding{.mesh = parse_mesh_reference()};
  const Mesh& mesh = *sharding.mesh;
  lexer_.expect(",");
  lexer_.list("[", "]", [&] { sharding.dims.push_back(parse_dim(mesh)); });
  parse_axis_sets(sharding);
  lexer_.expect(">");
  located_at(where, [&] { sharding.check(sharding.dims.size()); });
  return mesh.dims.empty() || !manual.has_layouts() ? std::nullopt : std::optional(sharding);
}

Sharding::Dim Shardy::parse_dim(const Mesh& mesh) {
  Sharding::Dim dim;
  lexer_.list("{", "}", [&] {
    if (dim.open) lexer_.expected("'}' after '?'");
    dim.open = lexer_.accept("?");
    if (!dim.open) dim.axes.push_back(parse_axis(lexer_, mesh));
  });
  if (lexer_.at(Kind::Word)) {
    const std::string_view text = lexer_.peek().text;
    const auto [end, error] = std::from_chars(text.begin() + 1, text.end(), dim.priority);
    if (text[0] != 'p' || error != std::errc() || end != text.end()) {
      lexer_.expected("a priority such as p1");
    }
    lexer_.next();
  }
  return dim;
}

Axes Shardy::parse_axes(const Mesh& mesh) {
  Axes axes;
  lexer_.list("{", "}", [&] { axes.push_back(parse_axis(lexer_, mesh)); });
  return axes;
}

// `#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>` or `#sdy<axis_ref"x":(1)2>`
Axis Shardy::parse_axis_reference(const Mesh& mesh) {
  lexer_.expect("#");
  lexer_.expect(Kind::Word, "an axis");
  lexer_.expect("<");
  if (!lexer_.accept("axis_ref")) {
    for (const char* text : {"name", "="}) lexer_.expect(text);
  }
  Axis axis = parse_axis(lexer_, mesh);
  if (lexer_.accept(",")) {
    for (const char* text : {"sub_axis_info", "=", "("}) lexer_.expect(text);
    const int64_t before = parse_integer(lexer_);
    lexer_.expect(")");
    axis = mesh.sub_axis(axis.name, before, parse_integer(lexer_));
  }
  lexer_.expect(">");
  return axis;
}

// `, replicated={"x"}, unreduced=max{"y"}`
void Shardy::parse_axis_sets(Sharding& sharding) {
  while (lexer_.accept(",")) {
    const bool unreduced = lexer_.accept("unreduced");
    if (!unreduced && !lexer_.accept("replicated")) lexer_.expected("'replicated' or 'unreduced'");
    lexer_.expect("=");
    const std::optional<Reducer> reducer = parse_reducer(lexer_.peek().text);
    if (unreduced && reducer) lexer_.next();
    Axes axes = parse_axes(*sharding.mesh);
    if (!unreduced) {
      sharding.forbidden = std::move(axes);
    } else if (!axes.empty()) {
      sharding.partial = std::move(axes);
      sharding.reducer = reducer.value_or(Reducer::Sum);
    }
  }
}

}  // namespace meshloom::stablehlo
