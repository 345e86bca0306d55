#include "codegen/nvrtc.h"

#include <elf.h>

#include <cstring>

#include "codegen/nvrtc_library.h"
#include "compiler_fixture.h"

namespace meshloom::runtime {
namespace {

using testing::HasSubstr;

constexpr const char* kSource = R"(
  extern "C" __global__ void __launch_bounds__(256) exponential(float* x) {
    x[threadIdx.x] = expf(x[threadIdx.x]);
  })";

class NvrtcTest : public CompilerFixture {
 protected:
  void SetUp() override {
    const std::string missing = error_of(open_nvrtc);
    if (missing != "(no error)") GTEST_SKIP() << missing;
  }
};

TEST_F(NvrtcTest, AssemblesACubinForEachArchitecture) {
  for (const char* arch : {"sm_80", "sm_90", "sm_90a"}) {
    const std::string image = compile_cuda(kSource, arch).image;
    Elf64_Ehdr header;
    ASSERT_GT(image.size(), sizeof header);
    std::memcpy(&header, image.data(), sizeof header);
    EXPECT_EQ(header.e_machine, EM_CUDA);
    EXPECT_NE(image.find("exponential"), std::string::npos);
  }
  EXPECT_NE(compile_cuda(kSource, "sm_80").image, compile_cuda(kSource, "sm_90").image);
}

TEST_F(NvrtcTest, ListsTheArchitecturesForABadOne) {
  for (const char* arch : {"sm_12", "compute_90", "h100", ""}) {
    EXPECT_THAT(error_of([&] { compile_cuda(kSource, arch); }),
                testing::AllOf(HasSubstr("unknown GPU architecture"), HasSubstr("sm_80, ")));
  }
}

TEST_F(NvrtcTest, PassesOnItsLog) {
  EXPECT_THAT(error_of([] { compile_cuda("__device__ int a = undeclared_name;", "sm_90"); }),
              HasSubstr("undeclared_name"));
}

TEST(NvrtcLibrary, TheVariableIsTheOnlyPlaceTried) {
  const ScopedVariable path("MESHLOOM_NVRTC", "/nonexistent/libnvrtc.so");
  EXPECT_THAT(error_of([] { compile_cuda(kSource, "sm_90"); }),
              testing::AllOf(HasSubstr("/nonexistent/libnvrtc.so"), HasSubstr("pip install")));
}

}  // namespace
}  // namespace meshloom::runtime
