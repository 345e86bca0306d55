// Reading modules and functions, and putting modules together. A value crosses as its number, and
// a node as its position.
#include <algorithm>
#include <map>

#include "core/ffi_registry.h"
#include "relax_like/ffi_convert.h"
#include "relax_like/pattern.h"
#include "relax_like/shard_params.h"
#include "relax_like/text/printer.h"
#include "relax_like/verifier.h"

namespace meshloom {
namespace {

using ffi::Named;
using ModulePtr = std::shared_ptr<const Module>;

ffi::Value wrap_functions(const std::vector<FunctionPtr>& functions, const ModulePtr& module) {
  ffi::List items;
  for (const FunctionPtr& each : functions) {
    items.push_back(ffi::Value::object(FunctionRef{module, each}));
  }
  return items;
}

ffi::Value wrap_mesh(const Mesh& mesh) {
  ffi::List axes;
  for (const Mesh::Dim& dim : mesh.dims) axes.emplace_back(ffi::List{dim.name, dim.size});
  return ffi::List{mesh.name, axes};
}

ffi::Value read_module(const Module& given) {
  const auto module = std::make_shared<const Module>(given);
  const auto entry = std::ranges::find(module->functions, &module->entry(), &FunctionPtr::get);
  ffi::List meshes;
  for (const MeshPtr& mesh : module->meshes) meshes.push_back(wrap_mesh(*mesh));
  ffi::List symbols;
  for (const Symbol& symbol : module->symbols) {
    symbols.push_back(ffi::wrap_dim(SymInt::symbol(symbol.name)));
  }
  return ffi::List{wrap_functions(module->functions, module), entry - module->functions.begin(),
                   meshes, symbols, module->stages};
}

ffi::Value identify(const FunctionRef& ref) {
  return ffi::List{ref.function->name, reinterpret_cast<intptr_t>(ref.function.get()),
                   wrap_location(ref.function->location)};
}

// All that a walk needs, in one call. Equal types are sent once.
ffi::Value read_function(const FunctionRef& ref) {
  const Function& function = *ref.function;
  ffi::List types, type_indices, names, params, nodes;
  std::map<std::string, size_t> known;
  for (const Function::ValueInfo& value : function.values) {
    const auto [entry, is_new] = known.emplace(value.type.str(), types.size());
    if (is_new) types.push_back(wrap_type(value.type));
    type_indices.emplace_back(entry->second);
    names.emplace_back(value.name);
  }
  for (const Param& param : function.params) {
    params.emplace_back(ffi::List{param.value, param.donated, wrap_location(param.location)});
  }
  for (const Node& node : function.nodes) {
    nodes.emplace_back(ffi::List{node.op->name, node.operands, node.results,
                                 wrap_functions(node.regions, ref.module)});
  }
  return ffi::List{types, type_indices, names, params, nodes, function.results};
}

ffi::Value read_attributes(const FunctionRef& ref) {
  ffi::List items;
  for (const Node& node : ref.function->nodes) items.push_back(wrap_attrs(node.attrs, ref.module));
  return items;
}

ffi::Value read_locations(const FunctionRef& ref) {
  ffi::List items;
  for (const Node& node : ref.function->nodes) items.push_back(wrap_location(node.location));
  return items;
}

ffi::Value read_literals(const FunctionRef& ref) {
  const Matcher matcher(ref.function);
  ffi::List items;
  for (Value value = 0; value < std::ssize(ref.function->values); ++value) {
    const std::optional<Scalar> number = matcher.literal(value);
    items.push_back(!number                   ? ffi::Value()
                    : is_float(number->dtype) ? ffi::Value(number->to_double())
                                              : ffi::Value(number->to_int()));
  }
  return items;
}

// The text of a module of this function alone, less the version.
ffi::Value print_function(const FunctionRef& ref) {
  const std::string text = print(Module{.functions = {ref.function}});
  return text.substr(text.find("\n\n") + 2);
}

// Two different ones of one name are left for the verifier to refuse.
void add_mesh(Module& module, const MeshPtr& mesh) {
  const auto is_it = [&](const MeshPtr& known) { return *known == *mesh; };
  if (std::ranges::none_of(module.meshes, is_it)) module.meshes.push_back(mesh);
}

ffi::Value with_functions(const Module& module, const std::vector<FunctionRef>& functions) {
  Module result = module;
  result.functions.clear();
  for (const FunctionRef& ref : functions) {
    result.functions.push_back(ref.function);
    for (const MeshPtr& mesh : ref.module->meshes) add_mesh(result, mesh);
    for (const Symbol& symbol : ref.module->symbols) {
      if (std::ranges::count(result.symbols, symbol) == 0) result.symbols.push_back(symbol);
    }
  }
  verify(result);
  return ffi::Value::object(std::move(result));
}

ffi::Value shard(const Module& given, const Named<std::optional<std::string>>& shardings,
                 const Named<Named<int64_t>>& meshes) {
  Module module = given;
  for (const auto& [name, axes] : meshes) add_mesh(module, read_mesh(name, axes));
  std::vector<ShardingRule> rules;
  for (const auto& entry : shardings) {
    const auto read = [&](const Type& type) -> std::optional<Sharding> {
      if (!entry.second) return std::nullopt;
      return read_sharding(*entry.second, module, type.rank());
    };
    rules.push_back({entry.first, read});
  }
  return ffi::Value::object(shard_params(module, rules));
}

const ffi::Register kFunctions[] = {
    {"graph.read_module", read_module},
    {"graph.identify", identify},
    {"graph.read", read_function},
    {"graph.attributes", read_attributes},
    {"graph.locations", read_locations},
    {"graph.literals", read_literals},
    {"graph.print", print_function},
    {"graph.with_functions", with_functions},
    {"graph.shard", shard},
};

}  // namespace
}  // namespace meshloom
