// The nodes that stand for each op of StableHLO. To read one more op, add a row to the table in
// converters.cc, and its pretty form to pretty_forms.cc if that is an unusual one.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "relax_like/builder.h"
#include "relax_like/stablehlo/shardy.h"
#include "relax_like/stablehlo/syntax.h"
#include "relax_like/text/function_table.h"

namespace meshloom::stablehlo {

// An op whose operands and result types have been read: all that its converter may use.
struct Conversion {
  const Operation& op;
  std::vector<Value> operands;
  std::vector<Type> results;  // as declared; the reader compares them with what is built
  Builder& builder;
  Lexer& lexer;
  Shardy& shardy;
  FunctionTable& functions;

  Type operand_type(size_t i) const { return builder.type_of(operands[i]); }

  // These throw an Error if the attribute is missing or of another kind.
  bool has(std::string_view name) const { return op.attributes.contains(name); }
  const Token& attribute(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  Extents integers(std::string_view name) const;
  Token enumerator(std::string_view name) const;
  // Structures leave out the fields that are empty.
  Extents field(std::string_view name) const { return has(name) ? integers(name) : Extents{}; }
};

bool is_supported(std::string_view op);

// Adds the nodes of a supported op, and returns its results.
std::vector<Value> convert(const Conversion& conversion);

// `value` through an annotate_sharding, or itself if there is no sharding.
Value annotate(Builder& builder, Value value, const std::optional<Sharding>& sharding);

}  // namespace meshloom::stablehlo
