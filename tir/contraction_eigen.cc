#include "tir/contraction_eigen.h"

#include <Eigen/Core>
#include <algorithm>
#include <array>

namespace meshloom::tir {
namespace {

// A tensor seen as a batch of matrices: the offset of each batch, row and column.
struct Matrices {
  Tensor tensor;
  Extents batches;
  Extents rows;
  Extents columns;
};

Extents offsets_of(const std::vector<Iter>& iters, const SymInt& position,
                   const Bindings& symbols) {
  Extents offsets{0};
  for (const Iter& iter : iters) {
    const int64_t stride = position.stride_of(iter.name).value_or(0).evaluate(symbols);
    const int64_t extent = iter.extent.evaluate(symbols);
    Extents finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < extent; ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

Scalar convert(Scalar value, DType dtype) {
  return value.dtype == dtype ? value : evaluate(Prim::Cast, dtype, std::array{value});
}

Eigen::MatrixXd read(const Matrices& from, size_t batch, DType dtype) {
  Eigen::MatrixXd matrix(from.rows.size(), from.columns.size());
  for (Eigen::Index i = 0; i < matrix.rows(); ++i) {
    for (Eigen::Index j = 0; j < matrix.cols(); ++j) {
      const Scalar element = from.tensor.at(from.batches[batch] + from.rows[i] + from.columns[j]);
      matrix(i, j) = convert(element, dtype).to_double();
    }
  }
  return matrix;
}

}  // namespace

Tensor contract(const Kernel& kernel, const Contraction& dot, const std::vector<Tensor>& inputs,
                const Bindings& symbols) {
  const auto view = [&](const Tensor& tensor, const std::vector<SymInt>& indices,
                        const std::vector<Iter>& rows, const std::vector<Iter>& columns) {
    const SymInt position = linearize(indices, to_shape(tensor.shape()));
    return Matrices{tensor, offsets_of(dot.batch, position, symbols),
                    offsets_of(rows, position, symbols), offsets_of(columns, position, symbols)};
  };
  const auto input = [&](const Load& load) { return inputs[kernel.input_index(load.buffer)]; };
  const Buffer& output = kernel.outputs[0];
  const Matrices a = view(input(dot.lhs), dot.lhs.indices, dot.lhs_free, dot.summed);
  const Matrices b = view(input(dot.rhs), dot.rhs.indices, dot.summed, dot.rhs_free);
  const Matrices c = view(Tensor(output.dtype, evaluate(output.shape, symbols)),
                          indices_of(kernel.only_block()->iters), dot.lhs_free, dot.rhs_free);
  for (size_t batch = 0; batch < c.batches.size(); ++batch) {
    const Eigen::MatrixXd sums = read(a, batch, dot.accumulator) * read(b, batch, dot.accumulator);
    for (Eigen::Index i = 0; i < sums.rows(); ++i) {
      for (Eigen::Index j = 0; j < sums.cols(); ++j) {
        c.tensor.set(c.batches[batch] + c.rows[i] + c.columns[j],
                     convert(Scalar::from_double(dot.accumulator, sums(i, j)), output.dtype));
      }
    }
  }
  return c.tensor;
}

}  // namespace meshloom::tir
