// The errors that docs/architecture.md states for vector code, and its narrow conversions.
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "emit_fixture.h"

namespace meshloom::tir {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

struct Machine {
  int64_t lanes;
  bool has_only_sse2 = false;  // so no FMA and no F16C
};

void PrintTo(const Machine& machine, std::ostream* out) {
  *out << machine.lanes << (machine.has_only_sse2 ? "_sse2" : "");
}

class VectorNumerics : public CompilerFixture, public testing::WithParamInterface<Machine> {
 protected:
  void SetUp() override {
    CompilerFixture::SetUp();
    if (!GetParam().has_only_sse2) return;
#ifndef __x86_64__
    GTEST_SKIP() << "the system's compiler is not for x86-64";
#endif
    compiler_.emplace("CC", runtime::environment("CC").value_or("cc") + " -mno-sse3");
  }

  // A kernel with an output for each of `values`, which are expressions of $X.
  static Kernel elementwise(DType from, const std::vector<std::pair<DType, std::string>>& values) {
    std::vector<std::string> outputs;
    std::string stores;
    for (const auto& [dtype, value] : values) {
      stores += fmt::format("y{}[$W * %i + %l] = {}\n", outputs.size(), value);
      outputs.push_back(fmt::format("y{}: {}[n]", outputs.size(), name_of(dtype)));
    }
    const std::string text = fmt::format(R"(
        kernel @k(x: {}[n]) -> ({}) {{
          for %i < floordiv(n + $W - 1, $W) parallel {{
            for %l < min($W, n - $W * %i) vector($W) {{
              {}
            }}
          }}
        }})",
                                         name_of(from), join(outputs), stores);
    return parse_for(target(), source::for_each("$X", {"x[$W*%i+%l]"}, text));
  }

  static std::vector<Tensor> run(const Kernel& kernel, const Tensor& x) {
    EXPECT_THAT(emit(kernel, "k", target()).code, testing::HasSubstr("ml_load_first_v"));
    return CompiledKernels({kernel}, target()).run(0, {x}, {{"n", x.size()}});
  }

  static void expect_exact_casts(const Tensor& x, std::initializer_list<DType> dtypes) {
    std::vector<std::pair<DType, std::string>> casts;
    for (const DType to : dtypes) casts.emplace_back(to, fmt::format("{}($X)", name_of(to)));
    for (const Tensor& got : run(elementwise(x.dtype(), casts), x)) {
      for (int64_t i = 0; i < x.size(); ++i) {
        const Scalar expected = evaluate(Prim::Cast, got.dtype(), std::array{x.at(i)});
        if (got.at(i) == expected) continue;
        ASSERT_TRUE(std::isnan(got.at(i).to_double()) && std::isnan(expected.to_double()))
            << fmt::format("{} {:#x} gives {} {:#x}, not {:#x}", name_of(x.dtype()), x.at(i).bits,
                           name_of(got.dtype()), got.at(i).bits, expected.bits);
      }
    }
  }

 private:
  static Target target() { return cpu_with_lanes(GetParam().lanes); }

  std::optional<runtime::ScopedVariable> compiler_;
};
INSTANTIATE_TEST_SUITE_P(Lanes, VectorNumerics,
                         testing::Values(Machine{4}, Machine{8}, Machine{16}, Machine{4, true}));

// Against the exact value, in units of the spacing of floats there. Infinity counts as 2^128.
double error_in_ulps(double got, double exact) {
  if (std::isnan(got) || std::isnan(exact)) return std::isnan(got) == std::isnan(exact) ? 0 : kInf;
  if (std::signbit(got) != std::signbit(exact)) return kInf;
  const double spacing = std::ldexp(1, std::clamp(std::ilogb(exact), -126, 127) - 23);
  return std::abs(std::min(std::abs(got), 0x1p128) - std::min(std::abs(exact), 0x1p128)) / spacing;
}

// Special values, then any bits, the ranges in which the functions vary, and zeros of sin and cos.
Tensor sample_of_floats() {
  std::vector<double> values;
  for (const double special : {0.0, kInf, std::nan(""), 1.0, 1 - 0x1p-24, 0x1p-149, 0x1p-126,
                               0x1.fffffep127, 88.72283, 88.72284, 0x1p18}) {
    values.insert(values.end(), {special, -special});
  }
  std::mt19937 random(1);
  for (int i = 0; i < 1 << 15; ++i) {
    values.push_back(Scalar{DType::F32, random()}.to_double());
    for (const double range : {1.5, 11.0, 110.0}) {
      values.push_back(range * (static_cast<double>(random()) * 0x1p-31 - 1));
    }
    values.push_back(static_cast<double>(random() % 200000) * std::numbers::pi / 2);
  }
  const Tensor x(DType::F32, {std::ssize(values)});
  for (int64_t i = 0; i < x.size(); ++i) x.set(i, Scalar::from_double(DType::F32, values[i]));
  return x;
}

TEST_P(VectorNumerics, FunctionsAreWithinTheirStatedErrors) {
  struct Function {
    std::string name;
    double (*exact)(double);
    double ulps;
    double largest = kInf;
  };
  const std::vector<Function> functions = {
      {"exp", std::exp, 2.3},      {"expm1", std::expm1, 1.7},  {"log", std::log, 1.3},
      {"log1p", std::log1p, 1.3},  {"tanh", std::tanh, 6.2, 1}, {"erf", std::erf, 1.4, 1},
      {"erfc", std::erfc, 4.6, 2}, {"sin", std::sin, 1.6, 1},   {"cos", std::cos, 1.6, 1}};
  std::vector<std::pair<DType, std::string>> calls;
  calls.reserve(functions.size());
  for (const Function& function : functions) calls.emplace_back(DType::F32, function.name + "($X)");
  const Tensor x = sample_of_floats();
  const std::vector<Tensor> got = run(elementwise(DType::F32, calls), x);
  for (size_t k = 0; k < functions.size(); ++k) {
    const Function& function = functions[k];
    for (int64_t i = 0; i < x.size(); ++i) {
      const double at = x.at(i).to_double();
      const double y = got[k].at(i).to_double();
      const double exact = function.exact(at);
      const bool must_be_exact = at == 0 || std::isinf(at) || exact == 0 || std::isinf(exact);
      if (error_in_ulps(y, exact) > (must_be_exact ? 0 : function.ulps) ||
          std::abs(y) > function.largest) {
        ADD_FAILURE() << fmt::format("{}({}) gives {}, not {}", function.name, at, y, exact);
        break;
      }
    }
  }
}

TEST_P(VectorNumerics, EveryNarrowValueConvertsAsInTheInterpreter) {
  using enum DType;
  for (const DType from : {I8, U8, I16, U16, F16}) {
    const int64_t count = int64_t{1} << bit_width(from);
    const Tensor x(from, {count + 3});
    for (int64_t i = 0; i < x.size(); ++i) x.set(i, {from, static_cast<uint64_t>(i % count)});
    expect_exact_casts(x, {F32, BF16, from == F16 ? I16 : F16, from == I8 ? U16 : I8});
  }
}

TEST_P(VectorNumerics, FloatsAroundEveryTieOfF16RoundAsInTheInterpreter) {
  using enum DType;
  // The step is half a unit of f16, and the range is that of its exponents and a little more.
  constexpr uint64_t kFirst = 100 << 23;
  const Tensor x(F32, {3 * (45 << 11) + 1});
  for (int64_t i = 0; i < x.size(); ++i) {
    x.set(i, {F32, (kFirst + (i / 3 << 12) + i % 3 - 1) | (i % 7 < 3 ? 1U << 31 : 0)});
  }
  expect_exact_casts(x, {F16, I8, U8, I16, U16});
}

}  // namespace
}  // namespace meshloom::tir
