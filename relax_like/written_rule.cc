#include "relax_like/written_rule.h"

#include <algorithm>
#include <cctype>

namespace meshloom {
namespace {

constexpr char kUnnamed = '_';

bool has(const std::string& letters, char letter) {
  return letters.find(letter) != std::string::npos;
}

size_t count_with(const std::vector<std::string>& tensors, char letter) {
  return std::ranges::count_if(tensors, [&](const std::string& one) { return has(one, letter); });
}

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == ',') {
      parts.emplace_back();
    } else if (c != ' ') {
      parts.back() += c;
    }
  }
  return parts;
}

}  // namespace

WrittenRule::WrittenRule(std::string text) : text_(std::move(text)) {
  const size_t arrow = text_.find("->");
  if (arrow == std::string::npos) refuse("expected one such as \"ik,kj->ij sum(k)\"");
  std::string rest = text_.substr(arrow + 2);
  for (size_t open = 0; (open = rest.rfind('(')) != std::string::npos;) {
    const size_t space = rest.rfind(' ', open);
    const size_t close = rest.find_last_not_of(' ');
    if (space == std::string::npos || rest[close] != ')') {
      refuse("expected a space and then a clause such as sum(k) after the results");
    }
    read_clause(rest.substr(space + 1, open - space - 1),
                join(split_at_commas(rest.substr(open + 1, close - open - 1)), ""));
    rest.resize(space);
  }
  operands_ = split_at_commas(text_.substr(0, arrow));
  results_ = split_at_commas(rest);

  for (const Tensors* tensors : {&operands_, &results_}) {
    for (const std::string& letters : *tensors) {
      const auto is_fine = [&](unsigned char c) {
        return c == kUnnamed || (std::isalpha(c) != 0 && std::ranges::count(letters, c) == 1);
      };
      if (!std::ranges::all_of(letters, is_fine)) refuse(letters + " must be different letters");
    }
  }
  for (const char letter : whole_ + reduced_) {
    if (count_with(operands_, letter) == 0) refuse(fmt::format("no operand has {}", letter));
  }
  for (const char letter : reduced_) {
    if (count_with(results_, letter) > 0)
      refuse(fmt::format("a result has the reduced {}", letter));
  }
}

void WrittenRule::read_clause(const std::string& name, const std::string& letters) {
  if (name == "whole") {
    whole_ += letters;
    return;
  }
  const std::optional<Reducer> reducer = parse_reducer(name);
  if (!reducer) refuse(fmt::format("expected whole, sum, product, max or min, got \"{}\"", name));
  if (!reduced_.empty() && *reducer != reducer_) refuse("all reductions must be of one kind");
  reducer_ = *reducer;
  reduced_ += letters;
}

void WrittenRule::refuse(const std::string& why) const { fail("the rule \"{}\": {}", text_, why); }

void WrittenRule::measure(const Tensors& tensors, const std::vector<Type>& types, const char* role,
                          std::map<char, SymInt>& sizes) const {
  if (tensors.size() != types.size()) {
    refuse(fmt::format("it has {} {}, but there are {}", tensors.size(), role, types.size()));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const std::string& letters = tensors[i];
    if (letters.size() != types[i].rank()) {
      refuse(fmt::format("\"{}\" does not fit {}", letters, types[i].plain()));
    }
    for (size_t d = 0; d < letters.size(); ++d) {
      if (letters[d] == kUnnamed) continue;
      const SymInt& size = sizes.emplace(letters[d], types[i].shape[d]).first->second;
      if (size == types[i].shape[d]) continue;
      refuse(fmt::format("{} is {}, but is {} in {}", letters[d], size, types[i].shape[d],
                         types[i].plain()));
    }
  }
}

std::vector<Type> WrittenRule::results_for(const std::vector<Type>& operands) const {
  std::map<char, SymInt> sizes;
  measure(operands_, operands, "operands", sizes);
  std::vector<Type> results;
  for (const std::string& letters : results_) {
    Type& type = results.emplace_back(Type{operands[0].dtype});
    for (const char letter : letters) {
      if (!sizes.contains(letter)) {
        refuse(fmt::format("no operand gives the size of {}, so declare the results", letter));
      }
      type.shape.push_back(sizes.at(letter));
    }
  }
  return results;
}

tir::FactorRule WrittenRule::factors(const std::vector<Type>& operands,
                                     const std::vector<Type>& results) const {
  std::map<char, SymInt> sizes;
  measure(operands_, operands, "operands", sizes);
  measure(results_, results, "results", sizes);

  tir::FactorRule rule;
  std::string split;  // the letter of each factor
  for (const auto& [letter, size] : sizes) {
    const bool reduced = has(reduced_, letter);
    const bool parallel =
        count_with(operands_, letter) > 0 && count_with(results_, letter) == results_.size();
    if (has(whole_, letter) || !(reduced || parallel)) continue;
    split += letter;
    rule.factors.push_back(
        {.kind = reduced ? tir::Factor::Kind::Reduction : tir::Factor::Kind::Parallel,
         .reducer = reducer_,
         .extent = size,
         .must_divide = {size}});
  }
  const auto dims_of = [&](const std::string& letters) {
    std::vector<int> dims;
    for (const char letter : letters) {
      dims.push_back(has(split, letter) ? static_cast<int>(split.find(letter)) : tir::kNoFactor);
    }
    return dims;
  };
  for (const std::string& letters : operands_) rule.operands.push_back(dims_of(letters));
  for (const std::string& letters : results_) rule.results.push_back(dims_of(letters));
  return rule;
}

}  // namespace meshloom
