// Batch normalization, composed as the specification composes it.
#include "relax_like/ops/compose.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {
namespace {

// Narrow floats are widened on the way in, and rounded once on the way out.
class BatchNorm {
 public:
  explicit BatchNorm(const Conversion& c)
      : c_(c),
        b_(c.builder),
        shape_(c.operand_type(0).shape),
        feature_(c.integer("feature_index")) {}

  Results inference() { return finish({normalized(operand(3), operand(4))}); }

  Results training() {
    const Value average = mean(operand(0));
    const Value centered = center(average);
    const Value variance = mean(b_.op("mul", {centered, centered}));
    return finish({normalized(average, variance), average, variance});
  }

  // The operands are x, the scale, the mean, the variance and the gradient of the result.
  Results grad() {
    const Value dy = operand(4);
    const Value inverse = inverse_deviation(operand(3));
    const Value unit = b_.op("mul", {center(operand(2)), spread(inverse)});
    const Value weighted = b_.op("mul", {dy, unit});
    const Value explained =
        b_.op("add", {spread(mean(dy)), b_.op("mul", {unit, spread(mean(weighted))})});
    const Value dx =
        b_.op("mul", {spread(b_.op("mul", {operand(1), inverse})), b_.op("sub", {dy, explained})});
    return finish({dx, sum(weighted), sum(dy)});
  }

 private:
  Value operand(size_t i) { return widened(b_, c_.operands[i]); }

  Value spread(Value per_feature) {
    return b_.op("broadcast", {per_feature}, {{"shape", shape_}, {"dims", Shape{feature_}}});
  }

  Value sum(Value x) {
    Shape dims;
    for (int64_t d = 0; d < std::ssize(shape_); ++d) {
      if (d != feature_) dims.emplace_back(d);
    }
    return b_.op("reduce_sum", {x}, {{"dims", dims}});
  }

  Value mean(Value x) {
    SymInt count = 1;
    for (int64_t d = 0; d < std::ssize(shape_); ++d) {
      if (d != feature_) count = count * shape_[d];
    }
    return b_.op("div", {sum(x), size_as(b_, b_.type_of(x).dtype, count)});
  }

  Value center(Value average) { return b_.op("sub", {operand(0), spread(average)}); }

  Value inverse_deviation(Value variance) {
    return b_.op("rsqrt", {with_number(b_, "add", variance, c_.number("epsilon"))});
  }

  Value normalized(Value average, Value variance) {
    const Value scale = b_.op("mul", {operand(1), inverse_deviation(variance)});
    return b_.op("add", {b_.op("mul", {center(average), spread(scale)}), spread(operand(2))});
  }

  Results finish(std::vector<Value> values) {
    for (Value& value : values) value = converted(b_, value, c_.operand_type(0).dtype);
    return values;
  }

  const Conversion& c_;
  Builder& b_;
  Shape shape_;
  int64_t feature_;
};

const RegisterConverters kRegister{
    {"stablehlo.batch_norm_grad", 5, [](const Conversion& c) { return BatchNorm(c).grad(); }, 3},
    {"stablehlo.batch_norm_inference", 5,
     [](const Conversion& c) { return BatchNorm(c).inference(); }},
    {"stablehlo.batch_norm_training", 3,
     [](const Conversion& c) { return BatchNorm(c).training(); }, 3},
};

}  // namespace
}  // namespace meshloom::stablehlo
