// Every operation and cast on every element type, at the values where they go wrong.
#include <cmath>
#include <limits>

#include "codegen/host_compiler.h"
#include "codegen/nvrtc.h"
#include "codegen/nvrtc_library.h"
#include "codegen/source/operations.h"
#include "emit_fixture.h"

namespace meshloom::tir {
namespace {

const SymInt kN = SymInt::symbol("n");

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

std::vector<Scalar> edge_values(DType dtype) {
  const Scalar highest = Scalar::highest(dtype);
  std::vector<Scalar> values = {
      Scalar::lowest(dtype), highest, {dtype, highest.bits - 1}, {dtype, 1}};
  if (!is_float(dtype)) {
    // The last four are just past a tie of bf16 or f32, which a rounding on the way would lose.
    for (const int64_t value :
         {0L, -1L, 2L, -7L, 7L, 8L, 16L, 31L, 32L, 63L, 64L, 100L, 2049L, 65520L, 0x1010001L,
          0x1010000000000001L, 0x1000001000000001L, -0x7fffff7fffffffffL}) {
      values.push_back(Scalar::from_int(dtype, value));
    }
    return values;
  }
  for (const double value : {0.0,
                             -0.0,
                             1.0,
                             -1.0,
                             0.1,
                             -2.5,
                             3.0,
                             255.5,
                             -129.0,
                             6e-5,
                             3e-8,
                             65519.9,
                             65520.0,
                             0x1p31,
                             -0x1p31,
                             0x1p32,
                             0x1p63,
                             0x1p64,
                             1 + 0x1p-8,
                             1 + 0x1p-8 + 0x1p-40,
                             1 + 0x1p-11 + 0x1p-40,
                             std::nan("")}) {
    values.push_back(Scalar::from_double(dtype, value));
  }
  return values;
}

// All pairs of edge values, with a third operand and a condition that change along the way.
// The size is odd, so the last vector is partial at any width.
std::vector<Tensor> edge_inputs(DType dtype) {
  const std::vector<Scalar> values = edge_values(dtype);
  const int64_t count = std::ssize(values);
  const int64_t size = count * count | 1;
  std::vector<Tensor> inputs;
  for (const DType type : {dtype, dtype, dtype, DType::Bool}) {
    inputs.emplace_back(type, Extents{size});
  }
  for (int64_t i = 0; i < size; ++i) {
    inputs[0].set(i, values[i / count % count]);
    inputs[1].set(i, values[i % count]);
    inputs[2].set(i, values[(i + i / count) % count]);
    inputs[3].set(i, {DType::Bool, i % 3 == 0 ? 1U : 0U});
  }
  return inputs;
}

bool is_defined(const PrimInfo& info, DType dtype) {
  using enum PrimInfo::Domain;
  return info.domain == Any || (info.domain == Number && dtype != DType::Bool) ||
         (info.domain == Float && is_float(dtype)) ||
         (info.domain == Integer && is_integer(dtype)) || (info.domain == Bits && !is_float(dtype));
}

// Each output of a kernel, by name. Constants are selected, so that one stands in every lane.
std::map<std::string, Expr> operations(DType dtype, const SymInt& at) {
  const std::vector<Expr> args = {load("a", dtype, {at}), load("b", dtype, {at}),
                                  load("c", dtype, {at})};
  const Expr flag = load("flag", DType::Bool, {at});
  std::map<std::string, Expr> outputs{{"select", call(Prim::Select, {flag, args[0], args[1]})}};
  for (const PrimInfo& info : all_prims()) {
    if (info.prim >= Prim::Select || !is_defined(info, dtype)) continue;
    outputs[std::string(info.name)] = call(info.prim, {args.begin(), args.begin() + info.arity});
  }
  for (const DType to : all_dtypes()) {
    outputs[fmt::format("to_{}", name_of(to))] = cast(to, args[0]);
    if (bit_width(to) != bit_width(dtype)) continue;
    outputs[fmt::format("as_{}", name_of(to))] = bitcast(to, args[0]);
  }
  std::vector<Scalar> constants = edge_values(dtype);
  constants.push_back(poison(dtype, {1}).at(0));
  Expr& chosen = outputs["constants"] = args[0];
  for (int64_t k = 0; k < std::ssize(constants); ++k) {
    chosen = call(Prim::Select, {less(k - 1, at), constant(constants[k]), chosen});
  }
  return outputs;
}

// With no `lanes`, the loop is scalar.
Kernel elementwise(DType dtype, LoopKind kind, int64_t lanes) {
  const SymInt i = SymInt::symbol("%i");
  const SymInt at = lanes == 0 ? i : lanes * i + SymInt::symbol("%l");
  Kernel kernel{
      .name = std::string(name_of(dtype)),
      .inputs = {
          {"a", dtype, {kN}}, {"b", dtype, {kN}}, {"c", dtype, {kN}}, {"flag", DType::Bool, {kN}}}};
  Body body;
  for (const auto& [name, value] : operations(dtype, at)) {
    if (lanes != 0 && !source::has_vector_form(value.dtype())) continue;
    kernel.outputs.push_back({name, value.dtype(), {kN}});
    body.push_back(stmt(Store{name, {at}, value}));
  }
  if (lanes != 0) {
    body = {stmt(For{{"%l", min(lanes, kN - lanes * i)}, LoopKind::Vector, lanes, body})};
  }
  kernel.body = {stmt(For{{"%i", lanes == 0 ? kN : ceildiv(kN, lanes)},
                          kind,
                          kind == LoopKind::Threads ? 32 : 0,
                          body})};
  return kernel;
}

bool is_nan(Scalar value) { return std::isnan(value.to_double()); }

// How many representable numbers apart two floats are.
int64_t ulps_between(Scalar a, Scalar b) {
  const uint64_t sign = uint64_t{1} << (8 * byte_width(a.dtype) - 1);
  const auto rank = [&](Scalar x) { return (x.bits & sign) != 0 ? sign - x.bits : x.bits; };
  return std::abs(static_cast<int64_t>(rank(a) - rank(b)));
}

bool agrees(const std::string& operation, Scalar got, Scalar expected,
            std::span<const Scalar> args) {
  if (got == expected) return true;
  if (!is_float(got.dtype) || operation == "constants" || operation == "select") return false;
  if (operation == "fma") {
    const Scalar product = evaluate(Prim::Mul, got.dtype, args.first(2));
    if (agrees("add", got, evaluate(Prim::Add, got.dtype, std::array{product, args[2]}), args)) {
      return true;
    }
  }
  if (is_nan(got) || is_nan(expected)) return is_nan(got) && is_nan(expected);
  const std::optional<Prim> prim = parse_prim(operation);
  const bool is_approximate = prim >= Prim::Pow && prim <= Prim::Cos && prim != Prim::Sqrt;
  return is_approximate && std::signbit(got.to_double()) == std::signbit(expected.to_double()) &&
         ulps_between(got, expected) <= (is_narrow_float(got.dtype) ? 1 : 7);
}

void expect_agreement(const Kernel& kernel, const std::vector<Tensor>& inputs,
                      const std::vector<Tensor>& got) {
  const std::vector<Tensor> expected = interpret(kernel, inputs, {{"n", inputs[0].size()}});
  for (size_t k = 0; k < got.size(); ++k) {
    for (int64_t i = 0; i < got[k].size(); ++i) {
      const std::array args{inputs[0].at(i), inputs[1].at(i), inputs[2].at(i)};
      if (agrees(kernel.outputs[k].name, got[k].at(i), expected[k].at(i), args)) continue;
      ADD_FAILURE() << fmt::format("{} on {} {:#x}, {:#x}, {:#x} gives {:#x}, not {:#x}",
                                   kernel.outputs[k].name, kernel.name, args[0].bits, args[1].bits,
                                   args[2].bits, got[k].at(i).bits, expected[k].at(i).bits);
      break;
    }
  }
}

std::vector<Kernel> elementwise_kernels(LoopKind kind, int64_t lanes) {
  std::vector<Kernel> kernels;
  for (const DType dtype : all_dtypes()) {
    if (lanes == 0 || source::has_vector_form(dtype)) {
      kernels.push_back(elementwise(dtype, kind, lanes));
    }
  }
  return kernels;
}

void expect_all_agree(const std::vector<Kernel>& kernels, const Target& target) {
  const CompiledKernels compiled(kernels, target);
  for (size_t k = 0; k < kernels.size(); ++k) {
    const std::vector<Tensor> inputs = edge_inputs(kernels[k].inputs[0].dtype);
    expect_agreement(kernels[k], inputs, compiled.run(k, inputs, {{"n", inputs[0].size()}}));
  }
}

using EmitOperations = CompilerFixture;

TEST_F(EmitOperations, ScalarCAgreesWithTheInterpreter) {
  expect_all_agree(elementwise_kernels(LoopKind::Parallel, 0), Target::host());
}

TEST_F(EmitOperations, SimulatedCudaAgreesWithTheInterpreter) {
  expect_all_agree(elementwise_kernels(LoopKind::Threads, 0), Target::cuda());
}

TEST_F(EmitOperations, NvrtcAssemblesThemAll) {
  const std::string missing = runtime::error_of(open_nvrtc);
  if (missing != "(no error)") GTEST_SKIP() << missing;
  const std::string source = source_of(elementwise_kernels(LoopKind::Threads, 0), Target::cuda());
  EXPECT_NE(compile_cuda(source, "sm_90").image.find("kernel_bf16"), std::string::npos);
}

TEST_F(EmitOperations, TheAvx512FormsCompile) {
#ifndef __x86_64__
  GTEST_SKIP() << "the system's compiler is not for x86-64";
#endif
  const std::string source = source_of({elementwise(DType::F32, LoopKind::Parallel, 16),
                                        elementwise(DType::I8, LoopKind::Parallel, 16)},
                                       cpu_with_lanes(16));
  EXPECT_NO_THROW(HostCompiler::for_c().shared_object(source, {"-march=skylake-avx512"}));
}

class EmitVectorOperations : public CompilerFixture, public testing::WithParamInterface<int64_t> {};
INSTANTIATE_TEST_SUITE_P(Lanes, EmitVectorOperations, testing::Values(4, 8, 16));

TEST_P(EmitVectorOperations, AgreeWithTheInterpreter) {
  const std::vector<Kernel> kernels = elementwise_kernels(LoopKind::Parallel, GetParam());
  const Target target = cpu_with_lanes(GetParam());
  for (const Kernel& kernel : kernels) {
    EXPECT_THAT(emit(kernel, "k", target).code, testing::Not(testing::HasSubstr("for (i64 l")));
  }
  expect_all_agree(kernels, target);
}

}  // namespace
}  // namespace meshloom::tir
