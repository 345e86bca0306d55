#include "relax_like/stablehlo/reader.h"

#include "relax_like/stablehlo/converters.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {

bool begins_with(const Token& first) {
  return first.kind == Token::Kind::String || first.text == "#" || first.text == "!" ||
         first.text == "module" || first.text == "builtin.module" || first.text == "func.func" ||
         first.text == "sdy.mesh";
}

Module read(Lexer& lexer) {
  const Program program = parse_program(lexer, is_supported);
  Shardy shardy(lexer, program.meshes);
  FunctionTable functions;
  for (const Func& func : program.funcs) {
    functions.declare(func.name, [&] { return Scope::read({lexer, shardy, functions}, func); });
  }
  Module module{.functions = functions.build_all()};
  module.meshes = shardy.meshes();
  return module;
}

}  // namespace meshloom::stablehlo
