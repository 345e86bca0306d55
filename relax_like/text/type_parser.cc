#include "relax_like/text/type_parser.h"

#include <algorithm>

#include "core/literal.h"
#include "core/suggest.h"

namespace meshloom {
namespace {

using Kind = Token::Kind;

MeshPtr parse_mesh_name(Lexer& lexer, const Module& module) {
  const Token name = lexer.expect(Kind::Global, "a sharding such as @m[data, _]");
  std::vector<std::string> known;
  for (const MeshPtr& mesh : module.meshes) {
    if (mesh->name == name.value()) return mesh;
    known.push_back("@" + spell(mesh->name));
  }
  fail_at(name.location, "expected a declared mesh, found {}{}", name,
          known.empty() ? "; declare it like this: mesh @m = [data=2, model=4]"
                        : suggestion(name.text, known));
}

// `_`, `x`, `?`, `(x, y)` or `(x, ?)`.
Sharding::Dim parse_dim(Lexer& lexer, const Mesh& mesh) {
  Sharding::Dim dim;
  const auto entry = [&] {
    if (dim.open) lexer.expected("')' after '?'");
    dim.open = lexer.accept("?");
    if (!dim.open) dim.axes.push_back(parse_axis(lexer, mesh));
  };
  if (lexer.at("(")) {
    lexer.list("(", ")", entry);
  } else if (!lexer.accept("_")) {
    entry();
  }
  return dim;
}

bool at_placements(const Lexer& lexer, const Mesh& mesh) {
  const Token first = lexer.after(lexer.peek());
  if (first.text == "S") return lexer.after(first).text == "[";
  return first.text == "R" && std::ranges::count(mesh.dims, "R", &Mesh::Dim::name) == 0;
}

// TVM's spelling has an entry for each axis of the mesh: `R`, or `S[d]` if it splits dimension d.
std::vector<Sharding::Dim> parse_placements(Lexer& lexer, const Mesh& mesh, size_t rank) {
  std::vector<Sharding::Dim> dims(rank);
  lexer.expect("[");
  for (size_t i = 0; i < mesh.dims.size(); ++i) {
    if (i > 0 && !lexer.accept(","))
      lexer.expected("a placement for the axis " + spell(mesh.dims[i].name));
    if (lexer.accept("R")) continue;
    if (!lexer.accept("S")) lexer.expected("R or S[dimension]");
    lexer.expect("[");
    const Location where = lexer.peek().location;
    const int64_t d = parse_integer(lexer);
    if (d < 0 || d >= std::ssize(dims))
      fail_at(where, "expected a dimension below {}, found {}", rank, d);
    dims[d].axes.push_back(mesh.axis(mesh.dims[i].name));
    lexer.expect("]");
  }
  lexer.expect("]");
  return dims;
}

void parse_partial(Lexer& lexer, Sharding& sharding) {
  lexer.expect("(");
  const std::optional<Reducer> reducer = parse_reducer(lexer.peek().text);
  if (!reducer) lexer.expected("sum, product, max or min");
  sharding.reducer = *reducer;
  lexer.next();
  lexer.expect(":");
  do {
    sharding.partial.push_back(parse_axis(lexer, *sharding.mesh));
  } while (lexer.accept(","));
  lexer.expect(")");
}

void parse_priorities(Lexer& lexer, Sharding& sharding) {
  lexer.expect("(");
  for (Sharding::Dim& dim : sharding.dims) {
    if (&dim != sharding.dims.data()) lexer.expect(",");
    const Location where = lexer.peek().location;
    const int64_t priority = parse_integer(lexer);
    dim.priority = static_cast<int>(priority);
    if (dim.priority < 0 || dim.priority != priority) {
      fail_at(where, "expected a small priority of at least 0, found {}", priority);
    }
  }
  lexer.expect(")");
}

}  // namespace

Mesh parse_mesh(Lexer& lexer, std::string name) {
  const Location where = lexer.peek().location;
  Mesh mesh{std::move(name), {}, {}};
  lexer.list("[", "]", [&] {
    std::string axis = lexer.expect_name("an axis such as data=2").value();
    lexer.expect("=");
    mesh.dims.push_back({std::move(axis), parse_integer(lexer)});
  });
  if (lexer.accept(",") || lexer.at("device_ids")) {
    lexer.expect("device_ids");
    lexer.expect("=");
    mesh.device_ids = parse_integers(lexer);
  }
  located_at(where, [&] { mesh.check(); });
  return mesh;
}

Axis parse_axis(Lexer& lexer, const Mesh& mesh) {
  const Token name = lexer.expect_name("an axis of the mesh");
  return located_at(name.location, [&] {
    if (!lexer.accept(":")) return mesh.axis(name.value());
    lexer.expect("(");
    const int64_t before = parse_integer(lexer);
    lexer.expect(")");
    return mesh.sub_axis(name.value(), before, parse_integer(lexer));
  });
}

Sharding parse_sharding(Lexer& lexer, const Module& module, std::optional<size_t> rank) {
  const Location where = lexer.peek().location;
  Sharding sharding{.mesh = parse_mesh_name(lexer, module)};
  const Mesh& mesh = *sharding.mesh;
  if (!at_placements(lexer, mesh)) {
    lexer.list("[", "]", [&] { sharding.dims.push_back(parse_dim(lexer, mesh)); });
  } else if (rank) {
    sharding.dims = parse_placements(lexer, mesh, *rank);
  } else {
    fail_at(where,
            "expected an entry for each dimension, found placements, which need a whole type");
  }
  if (lexer.accept("partial")) parse_partial(lexer, sharding);
  if (lexer.accept("replicated")) {
    lexer.list("(", ")", [&] { sharding.forbidden.push_back(parse_axis(lexer, mesh)); });
  }
  if (lexer.accept("priority")) parse_priorities(lexer, sharding);
  located_at(where, [&] { sharding.check(rank.value_or(sharding.dims.size())); });
  return sharding;
}

Type parse_type(Lexer& lexer, const Module& module, const NameCheck& check) {
  const Location where = lexer.peek().location;
  Type type{parse_dtype(lexer), parse_shape(lexer, check), std::nullopt};
  for (const SymInt& size : type.shape) {
    if (size.is_constant() && size.constant() < 0) {
      fail_at(where, "expected sizes of at least 0, found {}", type);
    }
  }
  if (lexer.accept("on")) type.sharding = parse_sharding(lexer, module, type.rank());
  return type;
}

NameCheck symbols_of(const Module& module) {
  return [&module](const Token& name) {
    if (name.text == kRank || std::ranges::count(module.symbols, name.text, &Symbol::name) > 0)
      return;
    std::vector<std::string> known;
    for (const Symbol& symbol : module.symbols) known.push_back(symbol.name);
    fail_at(name.location, "expected an integer or a declared symbol, found {}{}", name,
            suggestion(name.text, known));
  };
}

}  // namespace meshloom
