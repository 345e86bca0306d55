#include "runtime/comm/nccl_library.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/error.h"

namespace meshloom::runtime {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(NcclLibrary, TheRealOneHasEveryFunctionAndOurStatusCodes) {
  const std::optional<Nccl> nccl = open_nccl(CudaDriver{});
  if (!nccl) GTEST_SKIP() << "NCCL is not installed";
  EXPECT_THAT(nccl->error_string(Nccl::kInProgress), HasSubstr("in progress"));
  EXPECT_THAT([&] { nccl->is_ready(nullptr); },
              ThrowsMessage<Error>(HasSubstr("invalid argument")));
}

}  // namespace
}  // namespace meshloom::runtime
