// Passes whose body is a callback, over a module, each of its functions or each of its kernels.
#include <algorithm>

#include "core/ffi_registry.h"
#include "passes/ffi.h"
#include "passes/kernel/map_kernels.h"
#include "passes/nested_functions.h"
#include "relax_like/ffi.h"
#include "tir/ffi.h"

namespace meshloom {
namespace {

struct Body {
  std::string pass;
  ffi::Function callback;

  template <typename T>
  T apply(T subject, const char* noun, const PassContext& context) const {
    const ffi::Value result =
        callback(ffi::List{ffi::Value::object(std::move(subject)), wrap_options(context.options),
                           ffi::Value::object(context)});
    const T* output = result.get_if<T>();
    if (output == nullptr) fail("the pass {} did not return a {}", pass, noun);
    return *output;
  }
};

void check_buffers(const std::string& pass, const tir::Kernel& before, const tir::Kernel& after) {
  const auto contents = [](const std::vector<tir::Buffer>& buffers) {
    return join(buffers, ", ", [](const tir::Buffer& buffer) {
      return fmt::format("{} of {}", product(buffer.shape), name_of(buffer.dtype));
    });
  };
  const auto signature = [&](const tir::Kernel& kernel) {
    return fmt::format("({}) -> ({})", contents(kernel.inputs), contents(kernel.outputs));
  };
  if (signature(before) != signature(after)) {
    fail("the pass {} changed the buffers of kernel @{} from {} to {}", pass, before.name,
         signature(before), signature(after));
  }
}

decltype(Pass::run) run_on(const std::string& level, const Body& body) {
  if (level == "module") {
    return [body](const Module& module, const PassContext& context) {
      return body.apply(module, "module", context);
    };
  }
  if (level == "function") {
    return [body](const Module& module, const PassContext& context) {
      const auto shared = std::make_shared<const Module>(module);
      return map_functions(module, Reach::Callees, [&](const FunctionPtr& function) {
        return body.apply(FunctionRef{shared, function}, "function", context).function;
      });
    };
  }
  if (level != "kernel") fail("a pass works on a module, a function or a kernel, not a {}", level);
  return for_each_kernel(
      [body](const tir::Kernel& kernel, const Module&, const PassContext& context) {
        tir::Kernel result =
            *body.apply(std::make_shared<const tir::Kernel>(kernel), "kernel", context);
        check_buffers(body.pass, kernel, result);
        return result;
      });
}

OptionSpec read_spec(const std::string& pass, const ffi::List& parts) {
  if (parts.size() != 4) fail("{}: an option is declared as [name, type, default, summary]", pass);
  const std::string& name = parts[0].as<std::string>();
  const auto* type = std::ranges::find(kOptionTypeNames, parts[1].as<std::string>());
  if (type == kOptionTypeNames.end()) {
    fail("{}: option {}: the type must be one of {}", pass, name, join(kOptionTypeNames));
  }
  OptionSpec spec{name, static_cast<OptionType>(type - kOptionTypeNames.begin()), std::nullopt,
                  parts[3].as<std::string>()};
  if (!parts[2].is_none()) {
    spec.fallback = check_options(pass, {spec}, {{name, read_option(pass, name, parts[2])}})[name];
  }
  return spec;
}

ffi::Value define(const std::string& name, const std::string& summary, const std::string& level,
                  const std::vector<ffi::List>& options, const std::vector<std::string>& needs,
                  const ffi::Function& callback) {
  Pass pass{
      .name = name, .summary = summary, .needs = needs, .run = run_on(level, {name, callback})};
  for (const std::string& need : needs) {
    if (!pass_named(need)->is_stage) fail("{} cannot need {}, which is not a stage", name, need);
  }
  for (const ffi::List& parts : options) {
    OptionSpec spec = read_spec(name, parts);
    if (std::ranges::count(pass.options, spec.name, &OptionSpec::name) > 0) {
      fail("{}: the option {} is declared twice", name, spec.name);
    }
    pass.options.push_back(std::move(spec));
  }
  return ffi::Value::object(register_pass(std::move(pass)));
}

ffi::Value define_plain(const std::string& name, const std::string& summary,
                        const ffi::Function& callback) {
  return define(name, summary, "module", {}, {},
                [callback](std::span<const ffi::Value> given) { return callback(given.first(1)); });
}

const ffi::Register kFunctions[] = {{"passes.define", define}, {"passes.register", define_plain}};

}  // namespace
}  // namespace meshloom
