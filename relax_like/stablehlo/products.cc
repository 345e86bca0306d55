// Products of tensors.
#include <algorithm>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/einsum.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

// Gives the rhs the letters of the lhs on the dimensions that `kind` pairs, and returns those.
std::string pair_dimensions(const Conversion& c, const std::string& kind, const std::string& lhs,
                            std::string& rhs) {
  const Extents left = c.field("lhs_" + kind + "_dimensions");
  const Extents right = c.field("rhs_" + kind + "_dimensions");
  std::string letters;
  for (size_t i = 0; i < std::max(left.size(), right.size()); ++i) {
    // Unsigned, so a negative dimension is out of range too.
    const size_t l = i < left.size() ? left[i] : lhs.size();
    const size_t r = i < right.size() ? right[i] : rhs.size();
    if (l >= lhs.size() || r >= rhs.size() || rhs.find(lhs[l]) != std::string::npos ||
        lhs.find(rhs[r]) != std::string::npos) {
      fail("{}: expected {} dimensions in pairs, each used once, of {} and {}, found [{}] x [{}]",
           c.op.name, kind, c.operand_type(0).plain(), c.operand_type(1).plain(), join(left),
           join(right));
    }
    letters += rhs[r] = lhs[l];
  }
  return letters;
}

// An algorithm only allows less precision than is used here, but the types that it names must
// exist.
void check_algorithm(const Conversion& c) {
  if (!c.has("algorithm")) return;
  for (Token token = c.attribute("algorithm"); token.text != ">" && token.kind != Token::Kind::End;
       token = c.lexer.after(token)) {
    if (!token.text.ends_with("_type")) continue;
    const Token type = c.lexer.after(c.lexer.after(token));
    if (!parse_dtype(type.text)) c.refuse(fmt::format("an algorithm in {}", type));
  }
}

// A product of bools is true if some pair is.
Value product_of(const Conversion& c, const Einsum& spec) {
  std::vector<Value> operands = c.operands;
  const Type a = c.operand_type(0);
  const Type b = c.operand_type(1);
  Shape shape = b.shape;
  for (size_t d = 0; d < std::min(shape.size(), spec.rhs.size()); ++d) {
    if (const size_t same = spec.lhs.find(spec.rhs[d]); same < a.rank()) shape[d] = a.shape[same];
  }
  operands[1] = c.scope.respelled(operands[1], shape);
  const DType dtype = c.results[0].dtype;
  Attrs attrs{{"spec", spec.str()}};
  if (dtype == DType::Bool) {
    for (Value& operand : operands) operand = converted(c.builder, operand, dtype);
    attrs["dtype"] = DType::I32;
    return with_number(c.builder, "ne", c.builder.op("dot", operands, std::move(attrs)), 0);
  }
  if (a.dtype != dtype || b.dtype != dtype) attrs["dtype"] = dtype;
  return c.builder.op("dot", operands, std::move(attrs));
}

// The result has the batch dimensions, then the free ones of the lhs, then those of the rhs.
Value dot_general(const Conversion& c) {
  check_algorithm(c);
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const size_t left = c.operand_type(0).rank();
  const size_t right = c.operand_type(1).rank();
  ensure(left + right <= kLetters.size(), "a tensor has at most 26 dimensions");
  const std::string lhs(kLetters.substr(0, left));
  std::string rhs(kLetters.substr(left, right));
  std::string result = pair_dimensions(c, "batching", lhs, rhs);
  const std::string paired = result + pair_dimensions(c, "contracting", lhs, rhs);
  for (const char letter : lhs + rhs) {
    if (paired.find(letter) == std::string::npos) result += letter;
  }
  return product_of(c, {lhs, rhs, result});
}

// Of vectors and matrices.
Value dot(const Conversion& c) {
  const std::string rows = c.operand_type(0).rank() == 1 ? "" : "i";
  const std::string columns = c.operand_type(1).rank() == 1 ? "" : "j";
  return product_of(c, {rows + "k", "k" + columns, rows + columns});
}

Value einsum(const Conversion& c) {
  return product_of(c, Einsum::parse(c.attribute("einsum_config").value()));
}

const RegisterConverters kRegister{
    {"stablehlo.dot", 2, dot},
    {"stablehlo.dot_general", 2, dot_general},
    {"stablehlo.einsum", 2, einsum},
};

}  // namespace
}  // namespace meshloom::stablehlo
