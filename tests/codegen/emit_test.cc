#include "codegen/emit.h"

#include "codegen/nvrtc.h"
#include "codegen/nvrtc_library.h"
#include "codegen/source/lanes.h"
#include "emit_fixture.h"
#include "tir/traverse.h"

namespace meshloom::tir {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Inputs are small integers, so results are exact in any order and with or without fma.
constexpr std::array kVectorKernels = {
    R"(kernel @tails(x: f32[n], h: bf16[n], p: bool[n]) -> (y: f32[n], g: bf16[n], q: bool[n]) {
      for %i < floordiv(n, $W) + 3 parallel {
        for %l < min($W, n - $W * %i) vector($W) {
          let %first = x[$W * %i]
          let %x = x[$W * %i + %l]
          y[$W * %i + %l] = select(p[$W * %i + %l], %first, %x)
          g[$W * %i + %l] = h[$W * %i + %l] * h[0]
          q[$W * %i + %l] = (%x < %first) ^ p[0]
        }
      }
    })",
    R"(kernel @strides(x: f32[n * $W], h: bf16[n * $W], p: bool[n * $W])
        -> (y: f32[n * $W], z: bool[n * $W], three: f32[3 * n]) {
      for %i < n parallel {
        for %l < $W vector($W) {
          y[n * %l + %i] = x[$W * %i + $W - 1 - %l] + x[mod(%i * %l, n)] * f32(h[n * %l + %i])
          z[$W * %i + $W - 1 - %l] = p[n * %l + %i] & !p[floordiv(%l, 3)]
        }
        for %l < 3 vector($W) { three[3 * %i + %l] = x[n * %l + %i] + x[$W * %i + $W - 3 + %l] }
      }
    })",
    R"(kernel @iotas() -> (f: f32[n * $W], k: i32[n * $W], m: i32[n * $W]) {
      for %i < n parallel {
        for %l < $W vector($W) {
          f[$W * %i + %l] = f32(index(1073741823 * %i + 129 * %l)) + f32(index(%l * %l))
          k[$W * %i + %l] = i32(index(4000000000 * %i - n * %l)) + i32(bf16(index(%l)))
          m[$W * %i + %l] = i32(less(%l, %i)) + 2 * i32(less(%i, 3 * %l)) +
              4 * i32(less(%l, 5000000000 * %i - 10000000000)) + 8 * i32(less(n * %l, 7 * %i)) +
              16 * i32(less(4000000000 * %l, 9000000000 * %i))
        }
      }
    })",
    R"(kernel @control(x: f32[n * $W], w: f32[n]) -> (y: f32[n * $W], any: bool[n * $W]) {
      for %i < n parallel {
        for %l < $W vector($W) {
          prefetch x[$W * %i + %l + 100000]
          let %s = sum(%k < %i) x[$W * %k + %l] * w[%k]
          y[$W * %i + %l] = %i < 1 ? w[0] : %i < 3 ? x[$W * %i + %l - $W] : %s
          for %j < 2 {
            if w[%i] > f32(index(%j)) {
              y[$W * %i + %l] = y[$W * %i + %l] + max(%a < 2, %b < n) {
                let %v = w[%b]
                %v - x[$W * %b + %l]
              }
            } else {
              let %v = x[%l]
              y[$W * %i + %l] = y[$W * %i + %l] - %v
            }
          }
          any[$W * %i + %l] = sum(%k < %i) (x[$W * %k + %l] > 3)
        }
      }
    })",
    R"(kernel @partial_sums(x: f32[n]) -> (y: f32[2]) {
      for %t < 1 parallel {
        local part: f32[2 * $W]
        for %l < $W vector($W) { part[%l] = 0; part[$W + %l] = 1 }
        for %i < floordiv(n + $W - 1, $W) {
          for %l < min($W, n - $W * %i) vector($W) { part[%l] = part[%l] + x[$W * %i + %l] + 1 }
        }
        y[0] = sum(%k < 2 * $W) part[%k]
        for %l < $W vector($W) { part[$W + %l] = part[$W - 1 - %l] }
        y[1] = part[$W] - part[2 * $W - 1]
      }
    })",
    R"(kernel @tiles(x: f32[n * $W]) -> (y: f32[2 * n]) {
      for %t < n parallel {
        local small: f32[1]
        small[0] = x[%t]
        let %scale = x[pick(%t, 0, 1, 3)]
        register outer: f32[5 * $W]
        for %l < $W vector($W) { outer[%l] = x[$W * floordiv(%t, 3) + %l] * %scale }
        for %j < 2 {
          register inner: f32[5 * $W]
          local large: f32[200]
          large[%j] = small[0] + x[pick(%j, 0, 1, 3)]
          for %l < $W vector($W) { inner[%l] = outer[%l] + large[%j] }
          y[2 * %t + %j] = sum(%k < $W) inner[%k]
        }
      }
    })",
};

constexpr const char* kMatmul = R"(
  kernel @matmul(a: f32[4 * n], b: f32[n * $W]) -> (c: f32[4 * $W]) {
    packed panel: f32[n * $W]
    for %k < n parallel {
      for %l < $W vector($W) { panel[$W * %k + %l] = b[n * %l + %k] }
    }
    for %t < 2 parallel {
      local tile: f32[200]
      register acc: f32[2 * $W]
      for %l < $W vector($W) { acc[%l] = 0 }
      for %l < $W vector($W) { acc[$W + %l] = 0 }
      for %k < n {
        let %a = a[2 * n * %t + %k]
        let %b = a[2 * n * %t + n + %k]
        for %l < $W vector($W) { acc[%l] = fma(%a, panel[$W * %k + %l], acc[%l]) }
        for %l < $W vector($W) { acc[$W + %l] = fma(%b, panel[$W * %k + %l], acc[$W + %l]) }
      }
      for %l < $W vector($W) { tile[%l] = acc[%l]; tile[$W + %l] = acc[$W + %l] }
      for %r < 2 {
        local row: f32[150]
        for %j < $W { row[%j] = tile[$W * %r + %j] }
        for %j < $W { c[2 * $W * %t + $W * %r + %j] = row[%j] }
      }
      for %r < 1 {
        local again: f32[150]
        again[149] = 0
      }
    }
  })";

constexpr std::array kScalarKernels = {
    R"(kernel @not_vectors(x: f32[n], ids: i32[$W]) -> (y: f32[5 * $W]) {
      for %t < 1 parallel {
        register r: f32[$W]
        for %l < $W vector($W) { y[%l] = %l < n ? x[%l] : f32(ids[%l]) }
        for %l < $W vector($W) { let %row = i64(ids[%l]); y[$W + %l] = x[mod(%row, n)] }
        for %l < $W vector($W) { r[%l] = f32(f64(ids[%l]) * 0.5) }
        for %l < $W vector($W) { y[2 * $W + %l] = sum(%k < %l) r[%k] }
        for %l < $W vector($W) { if %l < 2 { y[3 * $W + %l] = 1 } else { y[3 * $W + %l] = 2 } }
        for %l < $W vector(32) { y[4 * $W + %l] = x[0] }
      }
    })",
    R"(kernel @indices() -> (y: i64[6 * n]) {
      for %i < n parallel {
        y[6 * %i] = index(floordiv(%i - 9, 4) + 100 * mod(%i - 9, 4))
        y[6 * %i + 1] = index(floordiv(%i - 9, 3) + 100 * mod(%i - 9, 3))
        y[6 * %i + 2] = index(floordiv(5 - 7 * %i, n) * mod(-%i, n) - 5000000000 * rank)
        y[6 * %i + 3] = index(pick(%i - 1, 4, -8, 15) + pick(rank, 1, 2, 7) * max(%i, min(n, 3)))
        y[6 * %i + 4] = sum(%k < n - 1) index(mod(%i, n - 1))
        y[6 * %i + 5] = { let %v = index(%i); index(floordiv(%v, 3)) } +
                        { let %v = index(n); index(floordiv(%v, 3)) }
      }
    })",
    R"(kernel @names(int: f32[n], n: f32[n], linux: f32[n], ml_exp_f32: f32[n], NULL: f32[n])
        -> (f32: f32[n], scratch: f32[n], _Alignas: f32[n], threadIdx: f32[n], expf: f32[n]) {
      for %end < n parallel {
        let %0 = int[%end] + n[%end]
        let %_ = linux[%end] - ml_exp_f32[%end]
        let %N = NULL[%end]
        let %class = exp(%N - %N)
        f32[%end] = %0
        scratch[%end] = %_
        _Alignas[%end] = %N
        threadIdx[%end] = %class
        expf[%end] = f32(product(%i64 < 3) bf16(%N))
      }
    })",
};

std::vector<Kernel> all_kernels(const Target& target) {
  std::vector<Kernel> kernels{parse_for(target, kMatmul)};
  for (const char* text : kVectorKernels) kernels.push_back(parse_for(target, text));
  for (const char* text : kScalarKernels) kernels.push_back(parse_for(target, text));
  return kernels;
}

std::vector<Tensor> small_inputs(const Kernel& kernel, const Bindings& symbols) {
  std::vector<Tensor> inputs;
  int64_t state = 1;
  for (const Buffer& buffer : kernel.inputs) {
    const Tensor& input = inputs.emplace_back(buffer.dtype, evaluate(buffer.shape, symbols));
    for (int64_t i = 0; i < input.size(); ++i) {
      state = state * 75 % 65537;
      input.set(i, Scalar::from_int(buffer.dtype,
                                    buffer.dtype == DType::Bool ? state % 2 : state % 11 - 5));
    }
  }
  return inputs;
}

void expect_all_agree(const Target& target) {
  const std::vector<Kernel> kernels = all_kernels(target);
  const CompiledKernels compiled(kernels, target);
  for (size_t k = 0; k < kernels.size(); ++k) {
    for (const int64_t n : {1, 3, 16, 23}) {
      const Bindings symbols{{"n", n}, {kRank, 2}};
      const std::vector<Tensor> inputs = small_inputs(kernels[k], symbols);
      const std::vector<Tensor> expected = interpret(kernels[k], inputs, symbols);
      const std::vector<Tensor> got = compiled.run(k, inputs, symbols);
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_EQ(runtime::values_of(got[i]), runtime::values_of(expected[i]))
            << kernels[k].outputs[i].name << " of " << kernels[k].name << " with n = " << n;
      }
    }
  }
}

EmittedKernel emit_text(std::string_view text, const Target& target = cpu_with_lanes(8)) {
  return emit(parse_for(target, text), "k", target);
}

using Emit = CompilerFixture;

TEST_F(Emit, LoopsAgreeWithTheInterpreterAtEveryWidth) {
  for (const int64_t lanes : {4, 8, 16}) {
    SCOPED_TRACE(lanes);
    expect_all_agree(cpu_with_lanes(lanes));
  }
}

TEST_F(Emit, SimulatedCudaLoopsAgreeWithTheInterpreter) { expect_all_agree(Target::cuda()); }

TEST_F(Emit, NvrtcAssemblesTheLoops) {
  const std::string missing = runtime::error_of(open_nvrtc);
  if (missing != "(no error)") GTEST_SKIP() << missing;
  const std::string source = source_of(all_kernels(Target::cuda()), Target::cuda());
  EXPECT_NE(compile_cuda(source, "sm_80").image.find("kernel_matmul_1"), std::string::npos);
}

TEST_F(Emit, DescribesEachEntry) {
  const std::vector<EmittedEntry> entries = emit_text(kMatmul).entries;
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[0].name, "k_0");
  EXPECT_THAT(entries[0].buffers, ElementsAre("b", "panel"));
  EXPECT_THAT(entries[0].written, ElementsAre("panel"));
  EXPECT_EQ(entries[0].tasks, SymInt::symbol("n"));
  EXPECT_THAT(entries[1].buffers, ElementsAre("a", "c", "panel"));
  EXPECT_THAT(entries[1].written, ElementsAre("c"));
  EXPECT_EQ(entries[1].scratch_bytes, 832 + 640);

  const EmittedEntry only = emit_text(kScalarKernels[1], Target::cuda()).entries.at(0);
  EXPECT_EQ(only.name, "k");
  EXPECT_THAT(only.scalars, ElementsAre("n", "rank"));
  EXPECT_EQ(only.threads_per_block, 4);
}

TEST_F(Emit, KeepsAccumulatorsInVariablesAndHoistsOffsets) {
  EXPECT_THAT(emit_text(kMatmul).code, HasSubstr(R"(
    const i64 base = 2 * t * n;
    const i64 base_1 = n + 2 * t * n;
    for (i64 k = 0; k < n; ++k) {
      const f32 a_1 = a[base + k];
      const f32 b = a[base_1 + k];
      acc0 = ml_fma_vf32(ml_splat_vf32(a_1), ml_load_vf32(&panel[8 * k]), acc0);
      acc1 = ml_fma_vf32(ml_splat_vf32(b), ml_load_vf32(&panel[8 * k]), acc1);
    })"));
}

TEST_F(Emit, ALargeTileGetsAFunctionUnlessItNeedsOuterRegisters) {
  const std::string code = emit_text(kVectorKernels.back()).code;
  EXPECT_THAT(code, HasSubstr("ML_NOINLINE void ml_tile1_k("));
  EXPECT_THAT(code, Not(HasSubstr("ml_tile0_k")));
}

TEST_F(Emit, VectorizesOnlyWhatVectorsCanExpress) {
  for (const char* text : kVectorKernels) {
    const Kernel kernel = parse_for(cpu_with_lanes(8), text);
    walk(kernel.body, [&](const Stmt& statement) {
      const auto* loop = statement.as<For>();
      if (loop == nullptr || loop->kind != LoopKind::Vector) return;
      EXPECT_TRUE(source::is_vectorizable(*loop, 8)) << kernel.name;
    });
  }
  EXPECT_THAT(emit_text(kScalarKernels[0]).code, Not(HasSubstr("vf32")));
}

TEST_F(Emit, AChainOfChoicesStaysFlat) {
  std::string chain;
  for (int k = 1; k <= 300; ++k) chain += fmt::format("%i < {} ? x[%i] + {} : ", k, k);
  const std::string text = "kernel @k(x: f32[n]) -> (y: f32[n]) { for %i < n parallel { y[%i] = ";
  EXPECT_THAT(emit_text(text + chain + "0 } }").code, HasSubstr("\n    } else if (i < 300) {\n"));
}

TEST_F(Emit, ThePreludeHasOnlyWhatIsUsed) {
  EXPECT_EQ(prelude(Target::cuda(), "f32 x;"), "typedef float f32;\n\n");
  const std::string text = prelude(cpu_with_lanes(8), "ml_exp_vf32(x)");
  EXPECT_THAT(text, HasSubstr("vf32 ml_fma_vf32("));
  EXPECT_THAT(text, Not(HasSubstr("tanh")));
}

}  // namespace
}  // namespace meshloom::tir
