#include "codegen/c_compiler.h"

#include <filesystem>

#include "compiler_fixture.h"
#include "runtime/cpu_platform.h"
#include "runtime/executor.h"
#include "runtime/sharded_tensor.h"

namespace meshloom::runtime {
namespace {

using testing::HasSubstr;

// A kernel that computes `expression` of x, by way of its scratch memory.
std::string kernel(const std::string& name, const std::string& expression) {
  return fmt::format(R"(
    float expf(float);
    void {}(void* const* buffers, const long* scalars, long begin, long end, char* scratch) {{
      volatile float* kept = (float*)scratch + 63;
      for (long i = begin; i < end; ++i) {{
        float x = ((const float*)buffers[0])[i];
        *kept = {};
        ((float*)buffers[1])[i] = *kept + (long)scratch % 64;
      }}
    }})",
                     name, expression);
}

// Applies one kernel after another, each from a binary of its own.
std::shared_ptr<Executable> chain(int64_t devices, const std::vector<std::string>& expressions) {
  ProgramBuilder b(devices);
  const SymInt length = b.length(b.split());
  BufferId value = b.param("x", b.split());
  std::vector<std::string> units;
  for (int i = 0; i < std::ssize(expressions); ++i) {
    const BufferId next =
        i + 1 == std::ssize(expressions) ? b.result(b.split()) : b.slot(i, length);
    units.push_back(kernel(fmt::format("step{}", i), expressions[i]));
    b.launch(fmt::format("step{}", i), {std::exchange(value, next), next}, length);
    b.program.entries.back().binary = i;
  }
  b.program.binaries = compile_c(units);
  return load(b.program, cpu_platform());
}

using CCompiler = CompilerFixture;

TEST_F(CCompiler, BuildsKernelsThatRunOnTheCpuPlatform) {
  for (const int devices : {1, 2, 5}) {
    const auto executable = chain(devices, {"x + expf(x - x)", "x * 2", "x - 1"});
    for (const int64_t n : {1, 7, 600001}) {
      EXPECT_EQ(executable->call({ramp({n})})[0]->gather(), ramp({n}, 3, 2));
    }
  }
}

TEST_F(CCompiler, KernelsOfOneNameStayApart) {
  const auto first = chain(1, {"x + 1"});
  const auto second = chain(1, {"x + 2"});
  EXPECT_EQ(first->call({ramp({3})})[0]->gather(), ramp({3}, 2));
  EXPECT_EQ(second->call({ramp({3})})[0]->gather(), ramp({3}, 3));
}

TEST_F(CCompiler, DoesNotFuseAMultiplyAndAnAdd) {
  const auto executable = chain(1, {"x * x - 16785408.0f"});
  EXPECT_EQ(executable->call({ramp({1}, 4097)})[0]->gather(), ramp({1}, 0));
}

TEST_F(CCompiler, RunsTheCompilerAgainOnlyIfSomethingChanged) {
  const std::string script = folder.file("counting-cc");
  ASSERT_TRUE(write_file(script, fmt::format("#!/bin/sh\necho >> \"$0.runs\"\nexec {} \"$@\"\n",
                                             environment("CC").value_or("cc"))));
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  const auto runs_compiler = [&](const std::string& command, const std::string& source) {
    const ScopedVariable cc("CC", command);
    compile_c({source});
    return std::filesystem::remove(script + ".runs");
  };
  EXPECT_TRUE(runs_compiler(script, "int a;"));
  EXPECT_FALSE(runs_compiler(script, "int a;"));
  EXPECT_TRUE(runs_compiler(script, "int b;"));
  EXPECT_TRUE(runs_compiler(script + " -DFLAG", "int a;"));
}

TEST_F(CCompiler, SaysWhatWentWrong) {
  EXPECT_THAT(error_of([] { compile_c({"int a;", "int b = undeclared_name;"}); }),
              testing::AllOf(HasSubstr("failed with status 1"), HasSubstr("undeclared_name")));
  const ScopedVariable cc("CC", "no-such-compiler -O2");
  EXPECT_THAT(error_of([] { compile_c({"int a;"}); }),
              testing::StartsWith("no C compiler: cannot find 'no-such-compiler'. Install gcc"));
}

}  // namespace
}  // namespace meshloom::runtime
