#include "passes/options.h"

#include <algorithm>

#include "core/error.h"
#include "core/lexer.h"
#include "core/overloaded.h"
#include "core/suggest.h"

namespace meshloom {
namespace {

const OptionSpec& spec_named(const std::string& pass, const std::vector<OptionSpec>& specs,
                             const std::string& name) {
  const auto found = std::ranges::find(specs, name, &OptionSpec::name);
  if (found != specs.end()) return *found;
  std::vector<std::string> known(specs.size());
  std::ranges::transform(specs, known.begin(), &OptionSpec::name);
  std::string hint = suggestion(name, known);
  if (hint.empty()) hint = "; it has " + (known.empty() ? "none" : join(known));
  fail("{}: there is no option named {}{}", pass, name, hint);
}

}  // namespace

Options check_options(const std::string& pass, const std::vector<OptionSpec>& specs,
                      Options given) {
  for (auto& [name, value] : given) {
    const OptionType type = spec_named(pass, specs, name).type;
    if (std::holds_alternative<int64_t>(value)) {
      const int64_t integer = std::get<int64_t>(value);
      if (type == OptionType::Float) value = static_cast<double>(integer);
      if (type == OptionType::Bool && (integer == 0 || integer == 1)) value = integer == 1;
    }
    if (const auto wanted = static_cast<size_t>(type); value.index() != wanted) {
      fail("{}: option {}: expected {}, got the {} {}", pass, name, kOptionTypeNames.at(wanted),
           kOptionTypeNames.at(value.index()), print(value));
    }
  }
  return given;
}

std::string print(const OptionValue& value) {
  return std::visit(Overloaded{[](const std::string& text) { return quote(text); },
                               [](auto number) { return fmt::format("{}", number); }},
                    value);
}

}  // namespace meshloom
