#include "passes/pipeline_text.h"

#include <charconv>

#include "core/lexer.h"
#include "passes/pipeline.h"

namespace meshloom {
namespace {

template <typename Number>
std::optional<Number> read_whole(const std::string& text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

OptionValue parse_value(Lexer& lexer) {
  if (lexer.accept("true") || lexer.accept("True")) return true;
  if (lexer.accept("false") || lexer.accept("False")) return false;
  if (!lexer.at("-") && !lexer.at(Token::Kind::Number) && !lexer.at("inf")) {
    return lexer.expect_name("a value").value();
  }
  std::string text = lexer.accept("-") ? "-" : "";
  text += lexer.peek().text;
  OptionValue value;
  if (const auto integer = read_whole<int64_t>(text)) {
    value = *integer;
  } else if (const auto real = read_whole<double>(text)) {
    value = *real;
  } else {
    lexer.expected("a number");
  }
  lexer.next();
  return value;
}

PassPtr parse_step(Lexer& lexer) {
  std::string words = lexer.expect_name("the name of a pass").value();
  while (lexer.accept("-")) words += "-" + std::string(lexer.next().text);
  const PassPtr pass = pass_named(words);
  Options options;
  if (lexer.at("(")) {
    lexer.list("(", ")", [&] {
      const std::string name = lexer.expect_name("the name of an option").value();
      lexer.expect("=");
      if (!options.emplace(name, parse_value(lexer)).second) {
        fail("{}: the option {} is given twice", pass->name, name);
      }
    });
  }
  return configure(*pass, options);
}

}  // namespace

PassPtr parse_pipeline(std::string_view text) {
  Lexer lexer(text, "<passes>");
  std::vector<PassPtr> steps;
  while (!lexer.at(Token::Kind::End)) {
    if (!lexer.accept(",")) steps.push_back(parse_step(lexer));
  }
  return sequential(steps);
}

std::string print(const Pass& pass) {
  if (!pass.run) return join(pass.steps, ", ", [](const PassPtr& step) { return print(*step); });
  const std::string settings = join(pass.settings, ", ", [](const auto& setting) {
    return spell(setting.first) + "=" + print(setting.second);
  });
  return settings.empty() ? spell(pass.name) : fmt::format("{}({})", spell(pass.name), settings);
}

}  // namespace meshloom
