// Eigen's matmul on OpenMP's threads, as a library so that kernels.py can time it in turns.
#include <cstdint>
#include <eigen3/Eigen/Core>

namespace {

template <int kOrder>
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;

template <int kOrderA, int kOrderB>
void multiply(const float* a, const float* b, float* c, int64_t batch, int64_t m, int64_t k,
              int64_t n) {
  const auto product = [&](int64_t i) {
    Eigen::Map<Matrix<Eigen::RowMajor>>(c + i * m * n, m, n).noalias() =
        Eigen::Map<const Matrix<kOrderA>>(a + i * m * k, m, k) *
        Eigen::Map<const Matrix<kOrderB>>(b + i * k * n, k, n);
  };
  // Eigen uses threads itself only outside a parallel region.
  if (batch == 1) return product(0);
#pragma omp parallel for
  for (int64_t i = 0; i < batch; ++i) product(i);
}

}  // namespace

// c[batch, m, n] = a[batch, m, k] b[batch, k, n]. At most one operand is stored transposed.
extern "C" void matmul(const float* a, const float* b, float* c, int64_t batch, int64_t m,
                       int64_t k, int64_t n, int64_t a_transposed, int64_t b_transposed) {
  using Eigen::ColMajor, Eigen::RowMajor;
  if (a_transposed) return multiply<ColMajor, RowMajor>(a, b, c, batch, m, k, n);
  if (b_transposed) return multiply<RowMajor, ColMajor>(a, b, c, batch, m, k, n);
  multiply<RowMajor, RowMajor>(a, b, c, batch, m, k, n);
}
