// The named functions of a text. A node holds its callee by pointer, so each function is built
// before its callers, whatever the order in which they were written.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/lexer.h"
#include "relax_like/ir.h"

namespace meshloom {

class FunctionTable {
 public:
  // `build` is called once, later, and may use `callee`. Throws if the name is taken.
  void declare(const Token& name, std::function<FunctionPtr()> build);

  // Throws a located Error on an unknown name, on recursion, and on calls that nest too deeply.
  FunctionPtr callee(const Token& name);

  // As `callee`, for a function that is built anew, by `build`, for each `key`.
  FunctionPtr variant(const Token& name, const std::string& key,
                      const std::function<FunctionPtr()>& build);
  void check_declared(const Token& name) const;

  // Builds every function. Returns those that no other calls, in the order of their declaration.
  std::vector<FunctionPtr> build_all();

 private:
  struct Entry {
    std::function<FunctionPtr()> build;
    std::map<std::string, FunctionPtr> variants;
    int height = 1;  // of its longest chain of calls
    bool called = false;
  };

  FunctionPtr built(Entry& entry, const std::string& key,
                    const std::function<FunctionPtr()>& build);

  std::map<std::string, Entry> entries_;
  std::vector<Entry*> declared_;
  std::vector<Entry*> callers_;  // those being built, outermost first
};

}  // namespace meshloom
