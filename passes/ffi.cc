// Finding passes, arranging them in pipelines, and running them in a context.
#include "passes/ffi.h"

#include "core/ffi_registry.h"
#include "passes/pipeline.h"
#include "passes/pipeline_text.h"
#include "relax_like/ffi.h"

namespace meshloom {

OptionValue read_option(const std::string& pass, const std::string& name, const ffi::Value& value) {
  if (const auto* integer = value.get_if<int64_t>()) return *integer;
  if (const auto* real = value.get_if<double>()) return *real;
  if (const auto* text = value.get_if<std::string>()) return *text;
  fail("{}: option {}: expected a truth value, a number or a string", pass, name);
}

ffi::Value wrap_option(const OptionValue& value) {
  return std::visit([](const auto& held) { return ffi::Value(held); }, value);
}

ffi::Value wrap_options(const Options& options) {
  ffi::List list;
  for (const auto& [name, value] : options) list.emplace_back(ffi::List{name, wrap_option(value)});
  return list;
}

namespace {

using ffi::Named;

ffi::Value wrap(PassPtr pass) { return ffi::Value::object(std::move(pass)); }

// Passes

ffi::Value list_passes() {
  ffi::List list;
  for (const PassPtr& pass : all_passes()) list.emplace_back(ffi::List{pass->name, pass->summary});
  return list;
}

ffi::Value get(const std::string& name) { return wrap(pass_named(name)); }

ffi::Value describe(const PassPtr& pass) {
  ffi::List options;
  for (const OptionSpec& spec : pass->options) {
    options.emplace_back(ffi::List{spec.name, kOptionTypeNames.at(static_cast<size_t>(spec.type)),
                                   spec.fallback ? wrap_option(*spec.fallback) : ffi::Value(),
                                   spec.summary});
  }
  return ffi::List{pass->name, pass->summary, options, pass->needs};
}

ffi::Value with_options(const PassPtr& pass, const Named<ffi::Value>& given) {
  Options options;
  for (const auto& [name, value] : given) options[name] = read_option(pass->name, name, value);
  return wrap(configure(*pass, options));
}

// Pipelines

ffi::Value chain(const std::vector<PassPtr>& passes) { return wrap(sequential(passes)); }
ffi::Value parse_text(const std::string& text) { return wrap(parse_pipeline(text)); }
ffi::Value print_text(const PassPtr& pass) { return print(*pass); }

ffi::Value steps(const PassPtr& pipeline) {
  const PassPtr sequence = sequential({pipeline});
  ffi::List list;
  for (const PassPtr& step : sequence->steps) list.push_back(wrap(step));
  return list;
}

ffi::Value list_default() { return steps(default_pipeline()); }

template <auto kEdit>
ffi::Value edit(const PassPtr& pipeline, const std::string& name, const PassPtr& pass) {
  return wrap(kEdit(pipeline, name, pass));
}

ffi::Value drop(const PassPtr& pipeline, const std::string& name) {
  return wrap(drop_steps(pipeline, name));
}

// Contexts

tir::Target target_named(const std::string& name) {
  if (name == "cpu") return tir::Target::host();
  if (name == "cuda" || name == "cuda-sim") return tir::Target::cuda();
  fail("passes schedule for cpu, cuda or cuda-sim, not for {}", name);
}

void add_setting(PassContext& context, const std::string& key, const ffi::Value& value) {
  const size_t dot = key.rfind('.');
  if (dot == std::string::npos) fail("expected an option named as Pass.option, got {}", key);
  const PassPtr pass = pass_named(key.substr(0, dot));
  const std::string name = key.substr(dot + 1);
  context.settings[pass->name][name] = check_options(
      pass->name, pass->options, {{name, read_option(pass->name, name, value)}})[name];
}

using Hooks = std::vector<std::optional<ffi::Function>>;

Instrument instrument_of(const Hooks& hooks) {
  if (hooks.size() != 2) fail("an instrument is [before, after], but has {} items", hooks.size());
  Instrument instrument;
  if (hooks[0]) {
    instrument.before = [hook = *hooks[0]](const Pass& pass, const Module& input) {
      hook(ffi::List{pass.name, ffi::Value::object(input)});
    };
  }
  if (hooks[1]) {
    instrument.after = [hook = *hooks[1]](const Pass& pass, const Module& input,
                                          const Module& output, double seconds) {
      hook(ffi::List{pass.name, ffi::Value::object(input), ffi::Value::object(output), seconds});
    };
  }
  return instrument;
}

ffi::Value make_context(const std::optional<PassContext>& outer,
                        const std::optional<std::string>& target, const Named<ffi::Value>& options,
                        const std::vector<std::string>& disabled,
                        const std::vector<Hooks>& instruments) {
  PassContext context = outer.value_or(PassContext());
  if (target) context.target = target_named(*target);
  for (const auto& [key, value] : options) add_setting(context, key, value);
  for (const std::string& name : disabled) context.disabled.push_back(pass_named(name)->name);
  for (const Hooks& hooks : instruments) context.instruments.push_back(instrument_of(hooks));
  return ffi::Value::object(std::move(context));
}

ffi::Value target_of(const std::optional<PassContext>& context) {
  return context && context->target.kind == tir::Target::Kind::Cuda ? "cuda" : "cpu";
}

ffi::Value run_with(const PassPtr& pass, const Module& module,
                    const std::optional<PassContext>& context) {
  return ffi::Value::object(run_pass(*pass, module, context.value_or(PassContext())));
}

ffi::Value run(const PassPtr& pass, const Module& module) {
  return run_with(pass, module, std::nullopt);
}

const ffi::Register kFunctions[] = {
    {"passes.list", list_passes},
    {"passes.get", get},
    {"passes.describe", describe},
    {"passes.with_options", with_options},
    {"passes.sequential", chain},
    {"passes.parse", parse_text},
    {"passes.print", print_text},
    {"passes.steps", steps},
    {"passes.list_default", list_default},
    {"passes.insert_before", edit<insert_before>},
    {"passes.insert_after", edit<insert_after>},
    {"passes.replace", edit<replace_steps>},
    {"passes.drop", drop},
    {"passes.context", make_context},
    {"passes.target", target_of},
    {"passes.run", run},
    {"passes.run_with", run_with},
};

}  // namespace
}  // namespace meshloom
