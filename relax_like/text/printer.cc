#include "relax_like/text/printer.h"

#include <map>
#include <unordered_map>

#include "core/lexer.h"
#include "core/literal.h"
#include "core/overloaded.h"
#include "relax_like/op.h"
#include "relax_like/text/syntax.h"
#include "relax_like/text/tensor_text.h"

#include "tir/text/printer.h"

namespace meshloom {
namespace {

constexpr size_t kLineWidth = 100;

// Gives out each name once: x, x_1, x_2, ... A name that is free is kept, so that printing what was
// parsed changes nothing.
class UniqueNames {
 public:
  std::string take(const std::string& hint) {
    std::string name = hint;
    while (!repeats_.emplace(name, 0).second) name = fmt::format("{}_{}", hint, ++repeats_[hint]);
    return spell(name);
  }

 private:
  std::unordered_map<std::string, int> repeats_;
};

// The values of one function or region. Those with no name are numbered.
class ValueNames {
 public:
  explicit ValueNames(const Function& function)
      : function_(function), names_(function.values.size()) {}

  const std::string& define(Value value) {
    const std::string& hint = function_.values[value].name;
    return names_[value] = "%" + (hint.empty() ? std::to_string(unnamed_++) : unique_.take(hint));
  }

  std::string use(const std::vector<Value>& values) const {
    return join(values, ", ", [&](Value value) { return names_[value]; });
  }

 private:
  const Function& function_;
  std::vector<std::string> names_;
  UniqueNames unique_;
  int unnamed_ = 0;
};

// `(a, b)`, or one item a line if that would be too wide after `used` columns.
template <typename Items>
std::string parenthesize(const Items& items, size_t used, const std::string& indent) {
  const std::string flat = join(items);
  if (items.size() < 2 || used + flat.size() + 4 <= kLineWidth) return "(" + flat + ")";
  const std::string newline = "\n" + indent + "    ";
  return "(" + newline + join(items, "," + newline) + ")";
}

std::string print_mesh(const Mesh& mesh) {
  const auto axis = [](const Mesh::Dim& dim) {
    return fmt::format("{}={}", spell(dim.name), dim.size);
  };
  std::string text = fmt::format("mesh @{} = [{}]", spell(mesh.name), join(mesh.dims, ", ", axis));
  if (!mesh.device_ids.empty()) text += fmt::format(" device_ids=[{}]", join(mesh.device_ids));
  return text + "\n";
}

std::string print_symbol(const Symbol& symbol) {
  const Symbol usual;
  std::vector<std::string> fields;
  for (const auto& [name, field] : kSymbolFields) {
    if (symbol.*field != usual.*field) fields.push_back(fmt::format("{}={}", name, symbol.*field));
  }
  return "symbol " + symbol.name + (fields.empty() ? "" : " (" + join(fields) + ")") + "\n";
}

// A kernel or a callee is written out when it is first met, and so before the function that uses
// it.
class Printer {
 public:
  explicit Printer(bool locations) : locations_(locations) {}

  std::string module(const Module& module) {
    text_ = fmt::format("meshloom {}\n", kTextVersion);
    for (const MeshPtr& mesh : module.meshes) text_ += print_mesh(*mesh);
    for (const Symbol& symbol : module.symbols) text_ += print_symbol(symbol);
    for (const Requirement& each : module.requirements) {
      text_ += fmt::format("require {} <= {} {}\n", each.value, each.limit, quote(each.what));
    }
    if (!module.stages.empty()) text_ += "after " + join(module.stages, ", ", spell) + "\n";
    // These names have a meaning, so they are taken before any callee's.
    std::vector<std::string> names;
    for (const FunctionPtr& root : module.functions)
      names.push_back("@" + function_names_.take(root->name));
    for (size_t i = 0; i < names.size(); ++i) define(*module.functions[i], names[i]);
    return std::move(text_);
  }

 private:
  void define(const Function& function, const std::string& name) {
    ValueNames values(function);
    std::string text = "\nfunc " + name;
    text += signature(function, values, text.size(), "") + " {\n";
    text += body(function, values, "");
    text_ += text + "\n";
  }

  static std::string signature(const Function& function, ValueNames& values, size_t used,
                               const std::string& indent) {
    std::vector<std::string> params;
    for (const Param& param : function.params) {
      params.push_back(fmt::format("{}{}: {}", param.donated ? "donate " : "",
                                   values.define(param.value), function.type_of(param.value)));
    }
    std::string text = parenthesize(params, used, indent);
    if (const auto& global = function.global; global && global->grid) {
      text += " on @" + spell(global->grid->name);
    } else if (global) {
      text += "\n" + indent + "  global " + parenthesize(global->params, indent.size() + 9, indent);
      text += " -> (" + join(global->results) + ")";
    }
    return text;
  }

  // From the first node to the closing brace, which is at `indent`.
  std::string body(const Function& function, ValueNames& values, const std::string& indent) {
    const std::string inner = indent + "  ";
    std::string text;
    for (const Node& each : function.nodes)
      text += inner + node(function, each, values, inner) + "\n";
    text += inner + "return" + (function.results.empty() ? "" : " ") + values.use(function.results);
    return text + "\n" + indent + "}";
  }

  std::string node(const Function& function, const Node& node, ValueNames& values,
                   const std::string& indent) {
    std::string text = join(node.results, ", ", [&](Value value) { return values.define(value); });
    if (!node.results.empty()) text += " = ";
    text += node.op->name + "(" + arguments(node, values) + ")";
    if (!node.results.empty()) text += " : " + join(function.types_of(node.results));
    for (const FunctionPtr& region : node.regions) {
      ValueNames inner(*region);
      text += " {\n" + indent + "  " + signature(*region, inner, indent.size(), indent) + "\n";
      text += body(*region, inner, indent);
    }
    if (const Location& where = node.location; locations_ && where.known()) {
      text += fmt::format(" loc({}, {}, {})", quote(*where.file), where.line, where.column);
    }
    return text;
  }

  std::string arguments(const Node& node, const ValueNames& values) {
    std::string text = values.use(node.operands);
    for (const AttrSpec& spec : node.op->attrs) {
      const auto found = node.attrs.find(spec.name);
      if (found == node.attrs.end()) continue;
      text += (text.empty() ? "" : ", ") + spec.name + "=" + attribute(found->second);
    }
    return text;
  }

  std::string attribute(const Attr& attr) {
    return std::visit(
        Overloaded{
            [](const SymInt& value) { return value.str(); },
            [](const Shape& values) { return "[" + join(values) + "]"; },
            [](double value) { return print(Scalar::from_double(DType::F64, value)); },
            [](const std::string& text) { return quote(text); },
            [](DType dtype) { return std::string(name_of(dtype)); },
            [](const Tensor& tensor) { return print(tensor); },
            [](const Sharding& sharding) { return sharding.str(); },
            [&](const tir::KernelPtr& kernel) { return reference(*kernel); },
            [&](const FunctionPtr& callee) { return reference(*callee); },
        },
        attr);
  }

  // Equal kernels have the same text once their names are taken away.
  std::string reference(const tir::Kernel& kernel) {
    tir::Kernel unnamed = kernel;
    unnamed.name.clear();
    const std::string text = tir::print(unnamed);
    std::string& name = kernels_[text];
    if (name.empty()) {
      name = "@" + kernel_names_.take(kernel.name.empty() ? "kernel" : kernel.name);
      text_ += "\nkernel " + name + text.substr(text.find('('));
    }
    return name;
  }

  std::string reference(const Function& callee) {
    std::string& name = callees_[&callee];
    if (name.empty()) {
      name = "@" + function_names_.take(callee.name.empty() ? "callee" : callee.name);
      define(callee, name);
    }
    return name;
  }

  bool locations_;
  std::string text_;
  UniqueNames kernel_names_;
  UniqueNames function_names_;
  std::unordered_map<std::string, std::string> kernels_;  // by text
  std::map<const Function*, std::string> callees_;
};

}  // namespace

std::string print(const Module& module, bool locations) {
  return Printer(locations).module(module);
}

}  // namespace meshloom
