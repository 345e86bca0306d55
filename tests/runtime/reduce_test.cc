#include "runtime/reduce.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "support.h"

namespace meshloom::runtime {
namespace {

double combine_floats(Reducer reducer, double a, double b) {
  if (reducer == Reducer::Sum) return a + b;
  if (reducer == Reducer::Product) return a * b;
  if (std::isnan(a) || std::isnan(b)) return NAN;
  const bool below = a < b || (a == b && std::signbit(a));
  return below == (reducer == Reducer::Min) ? a : b;
}

Scalar combine(Reducer reducer, Scalar a, Scalar b) {
  const DType dtype = a.dtype;
  if (is_float(dtype)) {
    const double exact = combine_floats(reducer, a.to_double(), b.to_double());
    return Scalar::from_double(dtype,
                               Scalar::from_double(accumulator_of(dtype), exact).to_double());
  }
  if (reducer == Reducer::Sum || reducer == Reducer::Product) {
    const uint64_t wrapped = reducer == Reducer::Sum ? a.bits + b.bits : a.bits * b.bits;
    return Scalar::from_int(dtype, static_cast<int64_t>(wrapped));
  }
  const bool below = is_signed_integer(dtype) ? a.to_int() < b.to_int() : a.bits < b.bits;
  return below == (reducer == Reducer::Min) ? a : b;
}

// Random bits, with a good share of the values that need care.
Tensor random_bits(DType dtype, int64_t count, std::mt19937_64& random) {
  const std::vector<double> special = {0.0, -0.0, 1, -1, INFINITY, -INFINITY, NAN};
  Tensor tensor(dtype, {count});
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = dtype == DType::Bool ? random() % 2 : random();
    tensor.set(i, random() % 4 == 0 ? Scalar::from_double(dtype, special[random() % special.size()])
                                    : Scalar::load(dtype, &bits));
  }
  return tensor;
}

TEST(Reduce, AgreesWithScalarArithmeticForEveryTypeAndReducer) {
  constexpr int64_t kCount = 4001;
  std::mt19937_64 random(1);
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type) {
    const auto dtype = static_cast<DType>(type);
    const Tensor a = random_bits(dtype, kCount + 3, random);
    const Tensor b = random_bits(dtype, kCount + 3, random);
    const Tensor out(dtype, {kCount});
    for (const Reducer reducer : {Reducer::Sum, Reducer::Product, Reducer::Max, Reducer::Min}) {
      reduce(dtype, reducer, std::vector<const std::byte*>{a.data(), b.data()}, 3, kCount,
             out.data());
      for (int64_t i = 0; i < kCount; ++i) {
        const Scalar expected = combine(reducer, a.at(i + 3), b.at(i + 3));
        ASSERT_TRUE(out.at(i) == expected ||
                    (std::isnan(out.at(i).to_double()) && std::isnan(expected.to_double())))
            << name_of(dtype) << " " << name_of(reducer) << " of " << a.at(i + 3).to_double()
            << " and " << b.at(i + 3).to_double() << " gave " << out.at(i).to_double();
      }
    }
  }
}

TEST(Reduce, RoundsNarrowFloatsOnlyOnce) {
  const Tensor big = Tensor::filled(Scalar::from_int(DType::BF16, 256));
  const Tensor one = Tensor::filled(Scalar::from_int(DType::BF16, 1));
  const Tensor out(DType::BF16, {});
  const std::vector<const std::byte*> inputs{big.data(), one.data(), one.data()};
  reduce(DType::BF16, Reducer::Sum, inputs, 0, 1, out.data());
  EXPECT_EQ(out.at(0).to_double(), 258);
}

}  // namespace
}  // namespace meshloom::runtime
