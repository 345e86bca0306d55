// Ops that combine many elements into one: dot and the reductions.
#include <algorithm>
#include <cctype>
#include <map>

#include "relax_like/op.h"
#include "relax_like/ops/einsum.h"

namespace meshloom {
namespace {

using tir::Expr;
using Indices = std::vector<SymInt>;

// The size that each letter of the spec stands for.
std::map<char, SymInt> sizes_of(const OpCall& call, const Einsum& spec) {
  std::map<char, SymInt> sizes;
  for (size_t i = 0; i < 2; ++i) {
    const Type& type = call.operands[i];
    const std::string& letters = i == 0 ? spec.lhs : spec.rhs;
    if (letters.size() != type.rank()) fail("\"{}\" does not fit {}", letters, type.plain());
    for (size_t d = 0; d < letters.size(); ++d) {
      const SymInt& size = sizes.emplace(letters[d], type.shape[d]).first->second;
      if (size == type.shape[d]) continue;
      fail("{} sizes differ: {} has {}, {} has {}",
           spec.result.find(letters[d]) == std::string::npos ? "contracted" : "batch",
           call.operands[0].plain(), size, type.plain(), type.shape[d]);
    }
  }
  return sizes;
}

const OpDef kDot{
    .name = "dot",
    .summary = "A sum of products, as in einsum: `spec=\"bik,bkj->bij\"`.",
    .arity = 2,
    .attrs = {{"spec", AttrKind::String}, {"dtype", AttrKind::DType, true}},
    .infer = [](const OpCall& call) -> std::vector<Type> {
      const DType dtype = call.operands[0].dtype;
      if (!call.has("dtype"))
        tir::result_type(tir::Prim::Mul, std::vector{dtype, call.operands[1].dtype});
      const Einsum spec = Einsum::parse(call.attr<std::string>("spec"));
      const std::map<char, SymInt> sizes = sizes_of(call, spec);
      Type result{call.has("dtype") ? call.attr<DType>("dtype") : dtype};
      if (result.dtype == DType::Bool) fail("expected numbers, got bool");
      for (const char letter : spec.result) result.shape.push_back(sizes.at(letter));
      return {result};
    },
    .compute =
        [](const OpCall& call, const Indices& at) {
          const Einsum spec = Einsum::parse(call.attr<std::string>("spec"));
          const std::map<char, SymInt> sizes = sizes_of(call, spec);
          std::map<char, SymInt> index_of;
          for (size_t d = 0; d < at.size(); ++d) index_of[spec.result[d]] = at[d];
          std::vector<tir::Iter> summed;
          const DType dtype = call.results[0].dtype;
          const auto element = [&](size_t operand, const std::string& letters) {
            Indices from;
            for (const char letter : letters) {
              if (!index_of.contains(letter)) {
                summed.push_back({fmt::format("%k{}", summed.size()), sizes.at(letter)});
                index_of[letter] = summed.back().index();
              }
              from.push_back(index_of[letter]);
            }
            return tir::cast(accumulator_of(dtype), call.input(operand).at(from));
          };
          const Expr term = tir::call(tir::Prim::Mul, {element(0, spec.lhs), element(1, spec.rhs)});
          return tir::cast(dtype, tir::reduce(Reducer::Sum, summed, term));
        },
};

OpDef reduction_op(Reducer reducer) {
  return {
      .name = fmt::format("reduce_{}", name_of(reducer)),
      .summary =
          fmt::format("The {} over the dimensions `dims`, which are dropped.", name_of(reducer)),
      .arity = 1,
      .attrs = {{"dims", AttrKind::Ints}},
      .infer = [](const OpCall& call) -> std::vector<Type> {
        const Type& x = call.operands[0];
        const Extents dims = call.dimensions("dims", x.rank());
        Type result{x.dtype};
        for (size_t d = 0; d < x.rank(); ++d) {
          if (std::ranges::count(dims, d) == 0) result.shape.push_back(x.shape[d]);
        }
        return {result};
      },
      .compute =
          [reducer](const OpCall& call, const Indices& at) {
            const Type& x = call.operands[0];
            const Extents dims = call.dimensions("dims", x.rank());
            std::vector<tir::Iter> reduced;
            Indices from;
            for (size_t d = 0; d < x.rank(); ++d) {
              if (std::ranges::count(dims, d) == 0) {
                from.push_back(at[d - reduced.size()]);
              } else {
                reduced.push_back({fmt::format("%k{}", reduced.size()), x.shape[d]});
                from.push_back(reduced.back().index());
              }
            }
            const Expr element = tir::cast(accumulator_of(x.dtype), call.input(0).at(from));
            return tir::cast(x.dtype, tir::reduce(reducer, reduced, element));
          },
  };
}

const OpDef kReduceSum = reduction_op(Reducer::Sum);
const OpDef kReduceProduct = reduction_op(Reducer::Product);
const OpDef kReduceMax = reduction_op(Reducer::Max);
const OpDef kReduceMin = reduction_op(Reducer::Min);

const RegisterOps kRegister{&kDot, &kReduceSum, &kReduceProduct, &kReduceMax, &kReduceMin};

}  // namespace

Einsum Einsum::parse(const std::string& text) {
  const size_t comma = text.find(',');
  const size_t arrow = text.find("->");
  if (arrow == std::string::npos || comma > arrow) {
    fail(R"(expected a spec such as "ik,kj->ij", got "{}")", text);
  }
  Einsum spec{text.substr(0, comma), text.substr(comma + 1, arrow - comma - 1),
              text.substr(arrow + 2)};
  for (const std::string& letters : {spec.lhs, spec.rhs, spec.result}) {
    for (const char letter : letters) {
      if (std::isalpha(static_cast<unsigned char>(letter)) == 0 ||
          std::ranges::count(letters, letter) > 1) {
        fail(R"("{}" in the spec must be different letters)", letters);
      }
      if (std::ranges::count(spec.lhs + spec.rhs, letter) == 0) {
        fail("the letter {} of the result is in neither operand", letter);
      }
    }
  }
  return spec;
}

}  // namespace meshloom
