#include "relax_like/ops/softmax_dot.h"

#include <limits>
#include <map>

namespace meshloom {
namespace {

using tir::Expr;
using tir::Prim;

std::vector<Type> infer(const OpCall& call) {
  const Einsum spec = Einsum::parse(call.attr<std::string>("spec"));
  const Type& scores = call.operands[0];
  if (scores.dtype != DType::F32) fail("expected scores of f32, got {}", scores.plain());
  const Attrs attrs{{"spec", spec.str()}, {"dtype", DType::F32}};
  const OpDef& dot = op_named("dot");
  const Type mix = dot.infer({dot, call.operands, attrs})[0];
  const std::string summed = summed_letters(spec);
  if (summed.size() != 1 || summed != summed_letters({spec.rhs, spec.lhs, spec.result})) {
    fail(R"(expected one summed letter, in both operands, got "{}")", spec.str());
  }
  Type row{DType::F32, scores.shape};
  row.shape.erase(row.shape.begin() + spec.lhs.find(summed));
  return {row, row, mix};
}

tir::KernelPtr make_kernel(const OpCall& call) {
  const Einsum spec = Einsum::parse(call.attr<std::string>("spec"));
  const tir::Buffer scores = call.input(0);
  const tir::Buffer values = call.input(1);
  const tir::Buffer weights{"weights", DType::F32, scores.shape};
  const tir::Buffer peak{"peak", DType::F32, call.results[0].shape};
  const tir::Buffer total{"total", DType::F32, call.results[1].shape};
  const tir::Buffer mix{"mix", DType::F32, call.results[2].shape};

  std::map<char, tir::Iter> iters;
  for (const auto& [letters, shape] :
       {std::pair(spec.lhs, scores.shape), {spec.rhs, values.shape}}) {
    for (size_t d = 0; d < shape.size(); ++d) iters[letters[d]] = {{'%', letters[d]}, shape[d]};
  }
  const auto over = [&](const std::string& letters) {
    std::vector<tir::Iter> chosen;
    for (const char letter : letters) chosen.push_back(iters.at(letter));
    return chosen;
  };
  const auto read = [&](const tir::Buffer& buffer, const std::string& letters) {
    return tir::cast(DType::F32, buffer.at(tir::indices_of(over(letters))));
  };
  const auto define = [&](const tir::Buffer& buffer, const std::string& letters, Expr value) {
    return tir::stmt(tir::Block{buffer.name, over(letters), std::move(value)});
  };
  const std::string key = summed_letters(spec);
  std::string row = spec.lhs;
  std::erase(row, key[0]);
  const Expr score = read(scores, spec.lhs);
  const Expr weight = read(weights, spec.lhs);
  const Expr term = tir::call(Prim::Mul, {weight, read(values, spec.rhs)});
  const Expr shifted = tir::call(Prim::Sub, {score, shift_for(read(peak, row))});
  return std::make_shared<const tir::Kernel>(
      tir::Kernel{.name = "softmax_dot",
                  .inputs = {scores, values},
                  .outputs = {peak, total, mix},
                  .body = {tir::stmt(tir::Allocate{weights, tir::Scope::Global}),
                           define(peak, row, tir::reduce(Reducer::Max, over(key), score)),
                           define(weights, spec.lhs, tir::call(Prim::Exp, {shifted})),
                           define(total, row, tir::reduce(Reducer::Sum, over(key), weight)),
                           define(mix, spec.result, tir::reduce(Reducer::Sum, over(key), term))}});
}

}  // namespace

std::string summed_letters(const Einsum& spec) {
  std::string letters = spec.lhs;
  std::erase_if(letters, [&](char c) { return spec.result.find(c) != std::string::npos; });
  return letters;
}

Expr shift_for(const Expr& peak) {
  const Expr lowest = tir::constant(DType::F32, std::numeric_limits<float>::lowest());
  return tir::call(Prim::Max, {peak, lowest});
}

const OpDef kSoftmaxDot{
    .name = "softmax_dot",
    .summary =
        "The peak of the scores, the sum of exp(scores - peak), and its dot with the values.",
    .arity = 2,
    .attrs = {{"spec", AttrKind::String}},
    .infer = infer,
    .kernel = make_kernel,
};

const RegisterOps kRegisterSoftmaxDot{&kSoftmaxDot};

}  // namespace meshloom
