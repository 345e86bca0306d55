// Matching patterns in functions, and rebuilding functions through callbacks.
#include <map>

#include "core/ffi_registry.h"
#include "passes/graph/mutate.h"
#include "passes/nested_functions.h"
#include "relax_like/builder_ffi.h"
#include "relax_like/ffi_convert.h"
#include "relax_like/pattern.h"
#include "relax_like/verifier.h"

namespace meshloom {
namespace {

// One search of a module or a function. A callback gets the same handles for as long as it is in
// the same function, and so can keep what it has read.
class Session {
 public:
  struct Scope {
    ffi::Value function;
    Matcher matcher;
    DraftPtr draft;
    ffi::Value builder;
  };

  explicit Session(const ffi::Value& subject) {
    if (const auto* module = subject.get_if<Module>()) {
      module_ = std::make_shared<const Module>(*module);
    } else {
      const auto& only = ffi::held<FunctionRef>(subject, "Module or GraphFunction");
      module_ = only.module;
      only_ = only.function;
    }
  }

  const Module& module() const { return *module_; }

  const Scope& scope_of(const FunctionPtr& function) {
    if (const auto found = scopes_.find(function); found != scopes_.end()) return found->second;
    const auto draft = std::make_shared<Draft>();
    draft->module = {.meshes = module_->meshes, .symbols = module_->symbols};
    draft->is_nested = true;
    Scope scope{wrap(function), Matcher(function), draft, ffi::Value::object(draft)};
    return scopes_.emplace(function, std::move(scope)).first->second;
  }

  // The subject, mutated; none if nothing was replaced.
  ffi::Value run(const std::function<Replacement(const Visit&)>& visitor) const {
    const auto transform = [&](const FunctionPtr& f) { return mutate(f, *module_, visitor); };
    if (only_) {
      const FunctionPtr result = transform(only_);
      return result == only_ ? ffi::Value() : wrap(result);
    }
    Module result = map_functions(*module_, Reach::Callees, transform);
    if (result.functions == module_->functions) return {};
    verify(result);
    return ffi::Value::object(std::move(result));
  }

 private:
  ffi::Value wrap(const FunctionPtr& function) const {
    return ffi::Value::object(FunctionRef{module_, function});
  }

  std::shared_ptr<const Module> module_;
  FunctionPtr only_;
  std::map<FunctionPtr, Scope> scopes_;
};

// Opens a draft on the mutator's builder. Its handle may outlive the visit, but is then refused.
class Loan {
 public:
  Loan(Draft& draft, const Visit& visit) : draft_(draft) {
    const std::scoped_lock lock(draft_.mutex);
    draft_.builder = {std::shared_ptr<void>(), &visit.builder};
    draft_.counterparts = &visit.counterparts;
    draft_.location = visit.node.location;
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    const std::scoped_lock lock(draft_.mutex);
    draft_.builder = nullptr;
  }

 private:
  Draft& draft_;
};

int64_t index_of(const Visit& visit) { return &visit.node - visit.function->nodes.data(); }

Replacement ask(const ffi::Function& callback, const Session::Scope& scope, const Visit& visit,
                const ffi::List& extra = {}) {
  ffi::List arguments{scope.builder, scope.function, index_of(visit)};
  arguments.insert(arguments.end(), extra.begin(), extra.end());
  const ffi::Value answer = [&] {
    const Loan loan(*scope.draft, visit);
    return callback(arguments);
  }();
  if (answer.is_none()) return std::nullopt;
  return read_values(answer.as<std::vector<int64_t>>(), visit.builder.function());
}

int read_index(const ffi::Value& value) {
  const int64_t index = value.as<int64_t>();
  if (static_cast<int>(index) != index) fail("a pattern has no term {}", index);
  return static_cast<int>(index);
}

std::vector<int> read_indices(const ffi::Value& value) {
  std::vector<int> indices;
  for (const ffi::Value& item : value.as<ffi::List>()) indices.push_back(read_index(item));
  return indices;
}

Pattern::Term read_term(const ffi::List& parts, Session& session) {
  const auto is = [&](std::string_view kind, size_t size) {
    return parts.size() == size && parts[0].as<std::string>() == kind;
  };
  if (is("wildcard", 1)) return Pattern::Wildcard();
  if (is("number", 2)) return Pattern::Number{parts[1].as<double>()};
  if (is("either", 2)) return Pattern::Either{read_indices(parts[1])};
  if (is("op", 4)) {
    const OpDef& op = op_named(parts[1].as<std::string>());
    return Pattern::Apply{&op,
                          parts[2].is_none() ? std::nullopt : std::optional(read_indices(parts[2])),
                          read_attrs(op, parts[3].as<ffi::Named<ffi::Value>>(), session.module())};
  }
  if (!is("where", 3)) fail("expected a term of a pattern: wildcard, number, op, either or where");
  const auto holds = [&session, predicate = parts[2].as<ffi::Function>()](
                         const FunctionPtr& function, Value value) {
    return predicate(ffi::List{session.scope_of(function).function, value}).as<bool>();
  };
  return Pattern::Where{read_index(parts[1]), holds};
}

Pattern read_pattern(const std::vector<ffi::List>& items, Session& session) {
  std::vector<Pattern::Term> terms;
  for (const ffi::List& parts : items) terms.push_back(read_term(parts, session));
  return Pattern(std::move(terms));
}

ffi::Value wrap_match(const Match& match) {
  ffi::List values(match.size());
  for (size_t i = 0; i < match.size(); ++i) {
    if (match[i]) values[i] = *match[i];
  }
  return values;
}

ffi::Value find_matches(const ffi::Value& subject, const std::vector<ffi::List>& terms) {
  Session session(subject);
  const Pattern pattern = read_pattern(terms, session);
  ffi::List found;
  session.run([&](const Visit& visit) {
    const Session::Scope& scope = session.scope_of(visit.function);
    if (const std::optional<Match> match = scope.matcher.match(pattern, visit.node)) {
      found.emplace_back(ffi::List{scope.function, index_of(visit), wrap_match(*match)});
    }
    return Replacement();
  });
  return found;
}

ffi::Value rewrite_matches(const ffi::Value& subject, const std::vector<ffi::List>& terms,
                           const ffi::Function& replace) {
  Session session(subject);
  const Pattern pattern = read_pattern(terms, session);
  return session.run([&](const Visit& visit) {
    const Session::Scope& scope = session.scope_of(visit.function);
    const std::optional<Match> match = scope.matcher.match(pattern, visit.node);
    return match ? ask(replace, scope, visit, ffi::List(1, wrap_match(*match))) : Replacement();
  });
}

ffi::Value mutate_nodes(const ffi::Value& subject, const ffi::Function& visitor) {
  Session session(subject);
  return session.run(
      [&](const Visit& visit) { return ask(visitor, session.scope_of(visit.function), visit); });
}

const ffi::Register kFunctions[] = {
    {"graph.match", find_matches},
    {"graph.rewrite", rewrite_matches},
    {"graph.mutate", mutate_nodes},
};

}  // namespace
}  // namespace meshloom
