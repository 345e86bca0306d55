// Products of tensors.
#include <algorithm>

#include "relax_like/stablehlo/converters.h"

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

// The result has the batch dimensions, then the free ones of the lhs, then those of the rhs.
Value dot_general(const Conversion& c) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const Type a = c.operand_type(0);
  const Type b = c.operand_type(1);
  ensure(a.rank() + b.rank() <= kLetters.size(), "a tensor has at most 26 dimensions");
  const std::string lhs(kLetters.substr(0, a.rank()));
  std::string rhs(kLetters.substr(a.rank(), b.rank()));
  std::string result = pair_dimensions(c, "batching", lhs, rhs);
  const std::string paired = result + pair_dimensions(c, "contracting", lhs, rhs);
  for (const char letter : lhs + rhs) {
    if (paired.find(letter) == std::string::npos) result += letter;
  }
  Attrs attrs{{"spec", lhs + "," + rhs + "->" + result}};
  const DType dtype = c.results[0].dtype;
  if (a.dtype != dtype || b.dtype != dtype) attrs["dtype"] = dtype;
  return c.add("dot", std::move(attrs));
}

const RegisterConverters kRegister{
    {"stablehlo.dot_general", 2, dot_general},
};

}  // namespace
}  // namespace meshloom::stablehlo
