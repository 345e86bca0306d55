#include "core/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace meshloom {
namespace {

TEST(Scalar, EveryNarrowFloatSurvivesADouble) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    for (uint64_t bits = 0; bits < 0x10000; ++bits) {
      const double value = Scalar{dtype, bits}.to_double();
      if (std::isnan(value)) continue;
      ASSERT_EQ(Scalar::from_double(dtype, value).bits, bits);
    }
  }
}

TEST(Scalar, RoundsToNearestEven) {
  EXPECT_EQ(Scalar::from_double(DType::F16, 1).bits, 0x3c00);
  EXPECT_EQ(Scalar::from_double(DType::F16, 2049).to_double(), 2048);
  EXPECT_EQ(Scalar::from_double(DType::F16, 2051).to_double(), 2052);
  EXPECT_EQ(Scalar::from_double(DType::F16, 65519).to_double(), 65504);
  EXPECT_EQ(Scalar::from_double(DType::F16, 65520), Scalar::highest(DType::F16));
  EXPECT_EQ(Scalar::from_double(DType::BF16, 257 + 0x1p-30).to_double(), 258);
}

TEST(Scalar, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(Scalar::from_double(DType::I8, -1e9).to_int(), -128);
  EXPECT_EQ(Scalar::from_double(DType::U8, 255.9).to_int(), 255);
  EXPECT_EQ(Scalar::from_double(DType::I32, std::nan("")).to_int(), 0);
  EXPECT_EQ(Scalar::from_int(DType::I8, 200).to_int(), -56);
}

}  // namespace
}  // namespace meshloom
