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

FunctionPtr FunctionTable::callee(const Token& name) {
  const auto found = entries_.find(name.value());
  if (found == entries_.end()) {
    std::vector<std::string> known;
    for (const auto& entry : entries_) known.push_back("@" + spell(entry.first));
    fail_at(name.location, "expected a function of this module, found {}{}", name,
            suggestion(name.text, known));
  }
  Entry& entry = found->second;
  if (std::ranges::count(callers_, &entry) > 0) {
    fail_at(name.location, "expected no recursion, found that {} calls itself", name);
  }
  if (std::ssize(callers_) + entry.height > kMaxCallDepth) {
    fail_at(name.location, "expected at most {} nested calls, found more at {}", kMaxCallDepth,
            name);
  }
  build(entry);
  entry.called = true;
  callers_.back()->height = std::max(callers_.back()->height, entry.height + 1);
  return entry.function;
}

std::vector<FunctionPtr> FunctionTable::build_all() {
  for (Entry* entry : declared_) build(*entry);
  std::vector<FunctionPtr> roots;
  for (const Entry* entry : declared_) {
    if (!entry->called) roots.push_back(entry->function);
  }
  return roots;
}

void FunctionTable::build(Entry& entry) {
  if (entry.function) return;
  callers_.push_back(&entry);
  entry.function = entry.build();
  callers_.pop_back();
}

}  // namespace meshloom
