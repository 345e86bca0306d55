#include "relax_like/stablehlo/reader.h"

#include <algorithm>

#include "core/warning.h"
#include "relax_like/stablehlo/grid.h"
#include "relax_like/stablehlo/ordering.h"
#include "relax_like/stablehlo/scope.h"
#include "relax_like/stablehlo/support.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

// @main, or else the last function that no other uses.
const Func& entry_of(const Program& program) {
  const Func* entry = &program.funcs.back();
  for (const Func& func : program.funcs) {
    if (func.name.value() == "main") return func;
    if (!program.mentioned.contains(func.name.value())) entry = &func;
  }
  return *entry;
}

// The symbols are the entry's, so another function can stand alone only if it needs none.
bool stands_alone(Lexer& lexer, const Program& program, const Func& func) {
  const auto is_dynamic = [&](const Argument& argument) {
    return std::ranges::any_of(lexer.read_at(argument.type, [&] { return parse_leaves(lexer); }),
                               has_unknown_size);
  };
  return !program.mentioned.contains(func.name.value()) && !func.body.operations.empty() &&
         std::ranges::none_of(func.body.arguments, is_dynamic) &&
         std::ranges::none_of(func.results, is_dynamic);
}

void warn_of_platforms(const Func& entry) {
  const auto is_index = [](const Argument& argument) {
    return global_constant(argument) == kPlatformIndex;
  };
  if (std::ranges::none_of(entry.body.arguments, is_index)) return;
  warn(entry.name.location,
       "this was exported for several platforms, and is read as the first one's");
}

FunctionPtr for_each_device(const FunctionPtr& function, const Mesh& grid) {
  Function copy = *ordered_if_apart(function, grid);
  copy.global = GlobalSignature{.grid = grid};
  return std::make_shared<const Function>(std::move(copy));
}

Module read_once(Lexer& lexer, const Program& program, Symbols& symbols) {
  Context context(lexer, program, symbols);
  const std::optional<Manual> grid = partitioned_grid(context);
  if (grid) context.shardy.manual = *grid;
  Module module;
  const Func& entry = entry_of(program);
  for (const Func& func : program.funcs) {
    if (&func == &entry || stands_alone(lexer, program, func)) {
      const FunctionPtr function = Scope::read_entry(context, func);
      module.functions.push_back(grid ? for_each_device(function, *grid->mesh) : function);
    }
  }
  module.meshes = grid ? std::vector{grid->mesh} : context.shardy.meshes();
  module.symbols = symbols.symbols();
  module.requirements = symbols.requirements();
  return module;
}

}  // namespace

bool begins_with(const Token& first) {
  return first.kind == Token::Kind::String || first.text == "#" || first.text == "!" ||
         first.text == "module" || first.text == "builtin.module" || first.text == "func.func" ||
         first.text == "sdy.mesh";
}

Module read(Lexer& lexer) {
  const Program program = parse_program(lexer, is_supported);
  check_support(lexer, program);
  warn_of_platforms(entry_of(program));
  Symbols symbols;
  while (true) {
    symbols.begin_reading();
    try {
      Module module = read_once(lexer, program, symbols);
      if (!symbols.has_learnt()) return module;
    } catch (const Error&) {
      if (!symbols.has_learnt()) throw;
    }
  }
}

}  // namespace meshloom::stablehlo
