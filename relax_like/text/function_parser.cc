#include "relax_like/text/function_parser.h"

#include <algorithm>
#include <unordered_map>

#include "core/literal.h"
#include "core/suggest.h"
#include "relax_like/builder.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/text/tensor_text.h"
#include "relax_like/text/type_parser.h"

namespace meshloom {
namespace {

using Kind = Token::Kind;

// `%0` stands for a value with no name, and `%"0"` for the one named 0.
bool is_unnamed(const Token& name) {
  return name.text.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

std::string key_of(const Token& name) {
  return is_unnamed(name) ? std::string(name.text) : "%" + spell(name.value());
}

// Reads a function or a region. Each has values of its own.
class FunctionParser {
 public:
  FunctionParser(Lexer& lexer, Declarations& declarations, std::string name, const Location& where)
      : lexer_(lexer),
        declarations_(declarations),
        module_(declarations.module),
        known_symbols_(symbols_of(module_)),
        builder_(std::move(name), where) {}

  FunctionPtr function() {
    signature([&](const Token& name) {
      if (name.kind == Kind::Word && name.text != kRank &&
          std::ranges::count(module_.symbols, name.text, &Symbol::name) == 0) {
        module_.symbols.push_back({.name = name.value()});
      }
      known_symbols_(name);
    });
    lexer_.expect("{");
    return body();
  }

  FunctionPtr region() {
    const Lexer::Nesting nesting(lexer_);
    lexer_.expect("{");
    signature(known_symbols_);
    return body();
  }

 private:
  void signature(const NameCheck& check) {
    lexer_.list("(", ")", [&] { parameter(check); });
    if (lexer_.accept("on")) global_ = GlobalSignature{.grid = grid()};
    if (lexer_.accept("->")) {
      result_types_ = lexer_.at("(") ? type_list(known_symbols_) : std::vector{type()};
    }
    if (!global_ && lexer_.accept("global")) {
      std::vector<Type> params = type_list(check);
      lexer_.expect("->");
      global_ = GlobalSignature{std::move(params), type_list(known_symbols_)};
    }
  }

  Mesh grid() {
    const auto found = std::ranges::find(module_.meshes, lexer_.peek().value(), &Mesh::name);
    if (!lexer_.at(Kind::Global) || found == module_.meshes.end()) {
      lexer_.expected("a mesh of this module");
    }
    lexer_.next();
    return **found;
  }

  void parameter(const NameCheck& check) {
    const bool donated = lexer_.accept("donate");
    const Token name = lexer_.expect(Kind::Local, "a parameter such as %x: f32[8]");
    lexer_.expect(":");
    builder_.set_location(name.location);
    Type declared = parse_type(lexer_, module_, check);
    define(name,
           builder_.param(is_unnamed(name) ? "" : name.value(), std::move(declared), donated));
  }

  FunctionPtr body() {
    while (!lexer_.at("return")) node();
    const Location where = lexer_.next().location;
    std::vector<Value> results;
    if (!lexer_.at("}")) {
      do {
        results.push_back(use());
      } while (lexer_.accept(","));
    }
    lexer_.expect("}");
    if (result_types_) conform(results, *result_types_, where);
    return builder_.finish(std::move(results), std::move(global_));
  }

  void conform(std::vector<Value>& results, const std::vector<Type>& types, const Location& where) {
    const std::vector<Type> found = builder_.function().types_of(results);
    if (!std::ranges::equal(found, types, {}, &Type::plain, &Type::plain)) {
      fail_at(where, "expected results of type ({}), found ({})", join(types), join(found));
    }
    builder_.set_location(where);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!types[i].sharding || types[i] == found[i]) continue;
      results[i] = builder_.add(kAnnotateSharding, {results[i]}, {}, {types[i]})[0];
    }
  }

  void node() {
    const std::vector<Token> names = result_names();
    const Token op_name = lexer_.expect(Kind::Word, "an op");
    const OpDef& op =
        located_at(op_name.location, [&]() -> const OpDef& { return op_named(op_name.text); });
    std::vector<Value> operands;
    Attrs attrs;
    lexer_.list("(", ")", [&] {
      if (lexer_.at(Kind::Local)) return operands.push_back(use());
      attribute(op, attrs);
    });
    std::vector<Type> declared;
    if (lexer_.accept(":")) {
      do {
        declared.push_back(type());
      } while (lexer_.accept(","));
    }
    std::vector<FunctionPtr> regions;
    while (lexer_.at("{")) {
      regions.push_back(
          FunctionParser(lexer_, declarations_, op.name, lexer_.peek().location).region());
    }
    builder_.set_location(lexer_.accept("loc") ? location() : op_name.location);
    const size_t first_new = builder_.function().values.size();
    const std::vector<Value> results = builder_.call(op, std::move(operands), std::move(attrs),
                                                     std::move(declared), std::move(regions));
    if (results.size() != names.size()) {
      fail_at(op_name.location, "{}: expected a name for each of its {} results, found {}", op.name,
              results.size(), names.size());
    }
    for (size_t i = 0; i < names.size(); ++i) {
      define(names[i], results[i]);
      // A composition may return an operand, which keeps its own name.
      if (results[i] >= first_new && !is_unnamed(names[i]))
        builder_.set_name(results[i], names[i].value());
    }
  }

  std::vector<Token> result_names() {
    std::vector<Token> names;
    if (lexer_.at(Kind::Word) && lexer_.followed_by("(")) return names;
    do {
      names.push_back(lexer_.expect(
          Kind::Local, names.empty() ? "a node such as %y = neg(%x), or 'return'" : "a name"));
    } while (lexer_.accept(","));
    lexer_.expect("=");
    return names;
  }

  void attribute(const OpDef& op, Attrs& attrs) {
    const Token name = lexer_.expect(Kind::Word, "an operand such as %x, or an attribute");
    const auto spec = std::ranges::find(op.attrs, name.text, &AttrSpec::name);
    if (spec == op.attrs.end()) {
      const std::string known =
          join(op.attrs, ", ", [](const AttrSpec& each) { return each.name; });
      fail_at(name.location, "{}: expected an operand such as %x{}, found {}", op.name,
              known.empty() ? "" : " or an attribute (" + known + ")", name);
    }
    lexer_.expect("=");
    if (!attrs.emplace(spec->name, attribute_value(spec->kind)).second) {
      fail_at(name.location, "{}: expected each attribute once, found {} again", op.name, name);
    }
  }

  Attr attribute_value(AttrKind kind) {
    switch (kind) {
      case AttrKind::Int: return parse_sym_int(lexer_, known_symbols_);
      case AttrKind::Ints: return parse_shape(lexer_, known_symbols_);
      case AttrKind::Float: return parse_literal(lexer_).as(DType::F64).to_double();
      case AttrKind::String: return lexer_.expect(Kind::String, "text in quotes").value();
      case AttrKind::DType: return parse_dtype(lexer_);
      case AttrKind::Tensor: return parse_tensor(lexer_);
      case AttrKind::Sharding: return parse_sharding(lexer_, module_);
      case AttrKind::Kernel: return kernel();
      case AttrKind::Function: break;
    }
    return declarations_.functions.callee(lexer_.expect(Kind::Global, "a function such as @f"));
  }

  tir::KernelPtr kernel() {
    const Token name = lexer_.expect(Kind::Global, "a kernel such as @add");
    const auto found = declarations_.kernels.find(name.value());
    if (found != declarations_.kernels.end()) return found->second;
    std::vector<std::string> known;
    for (const auto& entry : declarations_.kernels) known.push_back("@" + spell(entry.first));
    fail_at(name.location, "expected a kernel of this module, found {}{}", name,
            suggestion(name.text, known));
  }

  Location location() {
    const auto number = [&] {
      lexer_.expect(",");
      return static_cast<int>(parse_literal(lexer_).as(DType::I32).to_int());
    };
    lexer_.expect("(");
    const std::string file = lexer_.expect(Kind::String, "a file name in quotes").value();
    if (!last_file_ || *last_file_ != file) last_file_ = std::make_shared<const std::string>(file);
    Location where{last_file_, number(), number()};
    lexer_.expect(")");
    return where;
  }

  Type type() { return parse_type(lexer_, module_, known_symbols_); }

  std::vector<Type> type_list(const NameCheck& check) {
    std::vector<Type> types;
    lexer_.list("(", ")", [&] { types.push_back(parse_type(lexer_, module_, check)); });
    return types;
  }

  void define(const Token& name, Value value) {
    if (!values_.emplace(key_of(name), value).second) {
      fail_at(name.location, "expected a new name, found {}, which is already defined", name);
    }
  }

  Value use() {
    const Token name = lexer_.expect(Kind::Local, "a value such as %x");
    const auto found = values_.find(key_of(name));
    if (found != values_.end()) return found->second;
    std::vector<std::string> known;
    for (const auto& entry : values_) known.push_back(entry.first);
    std::ranges::sort(known);
    fail_at(name.location, "expected a value defined earlier in this body, found {}{}", name,
            suggestion(name.text, known));
  }

  Lexer& lexer_;
  Declarations& declarations_;
  Module& module_;
  NameCheck known_symbols_;
  Builder builder_;
  std::unordered_map<std::string, Value> values_;
  std::optional<std::vector<Type>> result_types_;
  std::optional<GlobalSignature> global_;
  std::shared_ptr<const std::string> last_file_;  // shared by the nodes that name it
};

}  // namespace

FunctionPtr parse_function(Lexer& lexer, Declarations& declarations) {
  const Token name = lexer.next();
  return FunctionParser(lexer, declarations, name.value(), name.location).function();
}

}  // namespace meshloom
