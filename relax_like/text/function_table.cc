#include "relax_like/text/function_table.h"

#include <algorithm>

#include "core/suggest.h"

namespace meshloom {
namespace {

// Passes and destructors recurse on calls.
constexpr int kMaxCallDepth = 200;

}  // namespace

void FunctionTable::declare(const Token& name, std::function<FunctionPtr()> build) {
  const auto [entry, is_new] = entries_.emplace(name.value(), Entry{.build = std::move(build)});
  if (!is_new) fail_at(name.location, "expected a new name, found a second function {}", name);
  declared_.push_back(&entry->second);
}

void FunctionTable::check_declared(const Token& name) const {
  if (entries_.contains(name.value())) return;
  std::vector<std::string> known;
  for (const auto& entry : entries_) known.push_back("@" + spell(entry.first));
  fail_at(name.location, "expected a function of this module, found {}{}", name,
          suggestion(name.text, known));
}

FunctionPtr FunctionTable::callee(const Token& name) {
  check_declared(name);
  return variant(name, "", entries_.at(name.value()).build);
}

FunctionPtr FunctionTable::variant(const Token& name, const std::string& key,
                                   const std::function<FunctionPtr()>& build) {
  check_declared(name);
  Entry& entry = entries_.at(name.value());
  if (std::ranges::count(callers_, &entry) > 0) {
    fail_at(name.location, "expected no recursion, found that {} calls itself", name);
  }
  if (std::ssize(callers_) + entry.height > kMaxCallDepth) {
    fail_at(name.location, "expected at most {} nested calls, found more at {}", kMaxCallDepth,
            name);
  }
  FunctionPtr function = built(entry, key, build);
  if (!callers_.empty()) {
    entry.called = true;
    callers_.back()->height = std::max(callers_.back()->height, entry.height + 1);
  }
  return function;
}

std::vector<FunctionPtr> FunctionTable::build_all() {
  for (Entry* entry : declared_) built(*entry, "", entry->build);
  std::vector<FunctionPtr> roots;
  for (const Entry* entry : declared_) {
    if (!entry->called) roots.push_back(entry->variants.at(""));
  }
  return roots;
}

FunctionPtr FunctionTable::built(Entry& entry, const std::string& key,
                                 const std::function<FunctionPtr()>& build) {
  FunctionPtr& function = entry.variants[key];
  if (function) return function;
  callers_.push_back(&entry);
  function = build();
  callers_.pop_back();
  return function;
}

}  // namespace meshloom
