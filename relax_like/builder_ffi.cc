// The graph builder as the C API sees it. A value crosses as its number, a sharding as its text,
// and a dimension as an int, its text, or a Dim object.
#include <algorithm>
#include <cctype>
#include <mutex>

#include "core/ffi_convert.h"
#include "core/ffi_registry.h"
#include "core/suggest.h"
#include "relax_like/builder.h"
#include "relax_like/ffi.h"
#include "relax_like/text/parser.h"
#include "relax_like/verifier.h"

namespace meshloom {
namespace {

// A module of one function, under construction.
struct Draft {
  explicit Draft(const std::string& name) : builder(name) {}

  std::mutex mutex;
  Module module;
  Builder builder;
};
using DraftPtr = std::shared_ptr<Draft>;

}  // namespace

namespace ffi {

template <>
inline constexpr const char* kTypeName<DraftPtr> = "Builder";

}  // namespace ffi

namespace {

using ffi::Named;
using ffi::wrap_dim;

// Dimensions

ffi::Value combine_dims(const std::string& op, const SymInt& a, const SymInt& b) {
  if (op == "add") return wrap_dim(a + b);
  if (op == "sub") return wrap_dim(a - b);
  if (op == "mul") return wrap_dim(a * b);
  if (op != "floordiv" && op != "mod") fail("dimensions have no operation named {}", op);
  if (b.is_constant() && b.constant() <= 0) fail("a divisor must be positive, got {}", b);
  return wrap_dim(op == "mod" ? mod(a, b) : floordiv(a, b));
}

ffi::Value print_dim(const SymInt& dim) { return dim.str(); }

// Types and attributes

SymInt read_dim(const ffi::Value& value, const Module& module) {
  const auto* text = value.get_if<std::string>();
  return text != nullptr ? parse_sym_int(*text, module) : value.as<SymInt>();
}

Shape read_dims(const ffi::Value& value, const Module& module) {
  const auto* items = value.get_if<ffi::List>();
  if (items == nullptr) return {read_dim(value, module)};
  Shape dims;
  for (const ffi::Value& item : *items) dims.push_back(read_dim(item, module));
  return dims;
}

// The parser's location is within `text`; the caller's own says more.
Sharding read_sharding(const std::string& text, const Module& module) {
  try {
    return parse_sharding(text, module);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    fail("in {}: {}", text, error.located() ? message.substr(message.find(": ") + 2) : message);
  }
}

Type sharded(const Type& type, const std::string& sharding, const Module& module) {
  Sharding layout = read_sharding(sharding, module);
  layout.check(type.rank());
  return type.with(std::move(layout));
}

Attr read_attr(AttrKind kind, const ffi::Value& value, const Module& module) {
  switch (kind) {
    case AttrKind::Int: return read_dim(value, module);
    case AttrKind::Ints: return read_dims(value, module);
    case AttrKind::Float: return value.as<double>();
    case AttrKind::String: return value.as<std::string>();
    case AttrKind::DType: return value.as<DType>();
    case AttrKind::Tensor: return value.as<Tensor>().clone();  // the caller may change theirs
    case AttrKind::Sharding: return read_sharding(value.as<std::string>(), module);
    case AttrKind::Kernel:
    case AttrKind::Function: break;
  }
  fail("kernels and functions can be given only in the text format");
}

Attrs read_attrs(const OpDef& op, const Named<ffi::Value>& given, const Module& module) {
  Attrs attrs;
  for (const auto& [name, value] : given) {
    const auto spec = std::ranges::find(op.attrs, name, &AttrSpec::name);
    if (spec == op.attrs.end()) {
      std::vector<std::string> known(op.attrs.size());
      std::ranges::transform(op.attrs, known.begin(), &AttrSpec::name);
      fail("{}: there is no attribute named {}{}", op.name, name, suggestion(name, known));
    }
    try {
      attrs.insert_or_assign(name, read_attr(spec->kind, value, module));
    } catch (const Error& error) {
      fail("{}: {}: {}", op.name, name, error.what());
    }
  }
  return attrs;
}

std::vector<Value> read_values(const std::vector<int64_t>& numbers, const Builder& builder) {
  for (const int64_t number : numbers) {
    if (number < 0 || number >= std::ssize(builder.function().values)) {
      fail("the builder has no value {}", number);
    }
  }
  return {numbers.begin(), numbers.end()};
}

ffi::Value describe(Value value, const Builder& builder) {
  const Type type = builder.type_of(value);
  ffi::List shape(type.rank());
  std::ranges::transform(type.shape, shape.begin(), wrap_dim);
  return ffi::List{value, std::string(name_of(type.dtype)), shape};
}

// The builder

template <typename Action>
ffi::Value edit(Draft& draft, const Location& where, const Action& action) {
  const std::scoped_lock lock(draft.mutex);
  draft.builder.set_location(where);
  return located_at(where, [&]() -> ffi::Value { return action(draft.module, draft.builder); });
}

void check_identifier(const std::string& name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || (name[0] >= '0' && name[0] <= '9') || !std::ranges::all_of(name, allowed)) {
    fail("expected a name of letters, digits and underscores, got \"{}\"", name);
  }
}

// Takes new meshes and symbols only once they verify, so that a refusal leaves nothing behind.
void declare(Module& module, Module extended) {
  Module trial = extended;
  trial.functions = {Builder("main").finish({})};
  verify(trial);
  module = std::move(extended);
}

ffi::Value create(const std::string& name) {
  return ffi::Value::object(std::make_shared<Draft>(name));
}

ffi::Value add_mesh(const DraftPtr& draft, const Location& where, const std::string& name,
                    const Named<int64_t>& axes) {
  return edit(*draft, where, [&](Module& module, Builder&) {
    check_identifier(name);
    Mesh mesh{.name = name};
    for (const auto& [axis, size] : axes) {
      check_identifier(axis);
      mesh.dims.push_back({axis, size});
    }
    Module extended = module;
    extended.meshes.push_back(std::make_shared<const Mesh>(std::move(mesh)));
    declare(module, std::move(extended));
    return ffi::Value();
  });
}

ffi::Value add_symbol(const DraftPtr& draft, const Location& where, const std::string& name,
                      std::optional<int64_t> min, std::optional<int64_t> max,
                      std::optional<int64_t> multiple, std::optional<int64_t> typical) {
  return edit(*draft, where, [&](Module& module, Builder&) {
    check_identifier(name);
    const Symbol usual;
    Module extended = module;
    extended.symbols.push_back({name, min.value_or(usual.min), max.value_or(usual.max),
                                multiple.value_or(usual.multiple),
                                typical.value_or(usual.typical)});
    declare(module, std::move(extended));
    return wrap_dim(SymInt::symbol(name));
  });
}

ffi::Value add_param(const DraftPtr& draft, const Location& where, const std::string& name,
                     DType dtype, const ffi::Value& shape,
                     const std::optional<std::string>& sharding, bool donated) {
  return edit(*draft, where, [&](Module& module, Builder& builder) {
    const Function& function = builder.function();
    for (const Param& param : function.params) {
      if (function.values[param.value].name == name)
        fail("there are two parameters named {}", name);
    }
    const Type plain{dtype, read_dims(shape, module)};
    const Type type = sharding ? sharded(plain, *sharding, module) : plain;
    return describe(builder.param(name, type, donated), builder);
  });
}

// With a sharding, the result is declared as the first operand's type in that layout.
ffi::Value add_op(const DraftPtr& draft, const Location& where, const std::string& name,
                  const std::vector<int64_t>& numbers, const Named<ffi::Value>& attrs,
                  const std::optional<std::string>& sharding) {
  return edit(*draft, where, [&](Module& module, Builder& builder) {
    const OpDef& op = op_named(name);
    const std::vector<Value> operands = read_values(numbers, builder);
    std::vector<Type> declared;
    if (sharding) {
      if (operands.empty()) fail("{}: a sharding needs an operand", name);
      declared.push_back(sharded(builder.type_of(operands[0]), *sharding, module));
    }
    ffi::List results;
    for (const Value result : builder.call(op, operands, read_attrs(op, attrs, module), declared)) {
      results.push_back(describe(result, builder));
    }
    return results;
  });
}

ffi::Value finish(const DraftPtr& draft, const Location& where,
                  const std::vector<int64_t>& results) {
  return edit(*draft, where, [&](const Module& module, const Builder& builder) {
    Module finished = module;
    finished.functions = {Builder(builder).finish(read_values(results, builder))};
    verify(finished);
    return ffi::Value::object(std::move(finished));
  });
}

const ffi::Register kFunctions[] = {
    {"dim.combine", combine_dims}, {"dim.print", print_dim},       {"builder.create", create},
    {"builder.mesh", add_mesh},    {"builder.symbol", add_symbol}, {"builder.param", add_param},
    {"builder.op", add_op},        {"builder.finish", finish},
};

}  // namespace
}  // namespace meshloom
