// Seeded random programs. A failure prints the program and the stage that went wrong.
#include "relax_like/builder.h"
#include "sharding_support.h"

namespace meshloom::sharding_test {
namespace {

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed) {
    const Names meshes = {"x=2", "x=4", "x=2, y=2", "x=3, y=2", "x=1, y=3", "x=2, y=2, z=2"};
    module_ =
        parse(fmt::format("mesh @m = [{}] symbol n (typical=5) symbol k (multiple=2, typical=4)"
                          "func @main(%a: f32[n, k]) {{ return %a }}",
                          any_of(meshes)));
  }

  std::string text() {
    builder_.param("sizes", {DType::F32, {SymInt::symbol("n"), SymInt::symbol("k")}});
    std::vector<Value> values = {param({any_size(), any_size()})};
    for (int i = 0; i < 6; ++i) {
      Value value = any_op(below(3) == 0 ? any_of(values) : values.back());
      if (below(4) == 0) {
        value =
            builder_.add(kAnnotateSharding, {value}, {}, {annotated(builder_.type_of(value))})[0];
      }
      if (builder_.producer(value) != nullptr) builder_.set_name(value, any_name());
      values.push_back(value);
    }
    if (below(2) == 0) values.push_back(odd_constant());
    module_.functions = {builder_.finish(values)};
    return print(module_);
  }

 private:
  int64_t below(int64_t n) { return static_cast<int64_t>(random_() % n); }
  template <typename T>
  T any_of(const std::vector<T>& list) {
    return list[below(std::ssize(list))];
  }

  SymInt any_size() {
    return any_of(Shape{1, 2, 3, 4, 5, 6, 8, 9, SymInt::symbol("n"), SymInt::symbol("k")});
  }

  std::string any_name() {
    return any_of(Names{"", "x", "0", "return", "layer 0/w", "a\"b\\c\n", "\xc3\xa9", "\xff", "%"});
  }

  // A scalar, an empty tensor or a large one, of any bits: NaNs with payloads among them.
  Value odd_constant() {
    const DType dtype = any_of(std::vector{DType::F32, DType::BF16, DType::F16, DType::F64});
    const Tensor value(dtype, any_of(std::vector<Extents>{{}, {0, 3}, {2, 0}, {3}, {37, 41}}));
    const uint64_t mask = ~uint64_t{0} >> (64 - 8 * byte_width(dtype));
    for (int64_t i = 0; i < value.size(); ++i) {
      const uint64_t nan = below(2) == 0 ? Scalar::highest(dtype).bits : 0;
      value.set(i, {dtype, (random_() * 0x9e3779b97f4a7c15 | nan) & mask});
    }
    const Value negated = builder_.op("neg", {builder_.constant(value)});
    return builder_.add(kAnnotateSharding, {negated}, {},
                        {annotated(builder_.type_of(negated))})[0];
  }

  Type annotated(const Type& type) {
    const MeshPtr& mesh = module_.meshes[0];
    Sharding layout = Sharding::replicated(mesh, type.rank());
    Axes axes;
    for (const Mesh::Dim& dim : mesh->dims) {
      const bool halved = dim.size == 4 && below(2) == 0;
      axes.push_back(halved ? mesh->sub_axis(dim.name, 1, 2) : mesh->axis(dim.name));
      if (halved) axes.push_back(mesh->sub_axis(dim.name, 2, 2));
    }
    for (const Axis& axis : axes) {
      if (type.rank() == 0 || below(4) == 0) continue;
      Axes& held = layout.dims[below(std::ssize(type.shape))].axes;
      held.insert(below(2) == 0 ? held.begin() : held.end(), axis);
    }
    for (Sharding::Dim& dim : layout.dims) dim.open = below(4) == 0;
    return type.with(layout);
  }

  Value param(const Shape& shape, DType dtype = DType::F32) {
    const Type type{dtype, shape};
    return builder_.param(fmt::format("p{}", builder_.function().params.size()),
                          below(3) == 0 ? type : annotated(type));
  }

  // Every value is a matrix.
  Value any_op(Value x) {
    Builder& b = builder_;
    Shape shape = b.type_of(x).shape;
    const int64_t d = below(2);
    const SymInt size = shape[d];
    switch (below(11)) {
      case 0: return b.op("add", {x, param(below(2) == 0 ? shape : Shape{shape[1]})});
      case 1: return b.op("matmul", {x, param({shape[1], any_size()})});
      case 2: return b.op("transpose", {x}, {{"perm", Shape{1, 0}}});
      case 3: {
        const Value r =
            b.op(below(2) == 0 ? "reduce_sum" : "reduce_max", {x}, {{"dims", Shape{d}}});
        return b.op("broadcast", {r},
                    {{"shape", Shape{any_size(), shape[1 - d]}}, {"dims", Shape{1}}});
      }
      case 4: {
        const Attrs attrs{{"dtype", DType::F32}, {"shape", shape}, {"dim", SymInt(d)}};
        return b.op("sub", {x, b.op("iota", {}, attrs)});
      }
      case 5: return b.reshape(b.reshape(x, {product(shape)}), {shape[1], shape[0]});
      case 6: return b.op("take", {x, param({any_size()}, DType::I32)}, {{"dim", SymInt(d)}});
      case 7:
        shape[d] = any_size();
        return b.op("concatenate", {x, param(shape)}, {{"dim", SymInt(d)}});
      case 8:
        shape[d] = size.is_constant() ? 1 + below(size.constant()) : 1;
        return b.op("dynamic_update_slice",
                    {x, param(shape), param({}, DType::I32), param({}, DType::I32)});
      case 9: return own_kernel(x, param({shape[1], shape[1]}));
      default: return sum_of_slices(x);
    }
  }

  // Reductions under an epilogue, a mask, a guard, a let and one another.
  Value own_kernel(Value x, Value w) {
    const Names elements = {
        "max(0.0, (sum(%k < {1}) x[%i, %k] * w[%k, %j]) + 1.0)",
        "%j <= %i ? (sum(%k < {1}) abs(x[%i, %k]) * w[%j, %k]) : -1.0",
        "%i + 1 < {0} ? (max(%k < {1}) x[%i + 1, %k]) + x[%i, %j] : 2.0",
        "{{ let %m = min(%k < {0}) x[%k, %j]; sum(%l < {1}) (x[%i, %l] - %m) }}",
        "sum(%k < {1}) (max(%l < {1}) (x[%i, %l] + w[%l, %k])) * w[%k, %j]",
        "(sum(%k < %j + 1) x[%i, %k]) - (sum(%k < {0}, %l < {1}) x[%k, %l])"};
    const Shape shape = builder_.type_of(x).shape;
    const std::string kernel =
        "kernel @k(x: f32[{0}, {1}], w: f32[{1}, {1}]) -> (y: f32[{0}, {1}]) "
        "{{ block y[%i < {0}, %j < {1}] = " +
        any_of(elements) + " }}";
    const Module caller = parse(fmt::format(fmt::runtime("symbol n symbol k " + kernel + R"(
        func @f(%x: f32[{0}, {1}], %w: f32[{1}, {1}]) {{
          %y = call_tir(%x, %w, kernel=@k)
          return %y
        }})"),
                                            shape[0], shape[1]));
    return builder_.splice(caller.entry(), {x, w})[0];
  }

  Value sum_of_slices(Value x) {
    const Shape whole = builder_.type_of(x).shape;
    Shape shape = whole;
    Shape stride{1, 1};
    for (size_t d = 0; d < 2; ++d) {
      if (!whole[d].is_constant() || below(3) == 0) continue;
      stride[d] = below(4) == 0 ? 2 : 1;
      shape[d] = 1 + below(ceildiv(whole[d], stride[d]).constant());
    }
    const auto slice = [&] {
      Shape start;
      for (size_t d = 0; d < 2; ++d) {
        start.emplace_back(below((whole[d] - (shape[d] - 1) * stride[d]).constant()));
      }
      return builder_.op("slice", {x}, {{"start", start}, {"shape", shape}, {"stride", stride}});
    };
    return builder_.op("add", {slice(), slice()});
  }

  std::mt19937 random_;
  Module module_;
  Builder builder_{"main"};
};

TEST(RandomPrograms, AgreeWithOneDeviceInEitherOrderOfPasses) {
  for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
    Names passes = kStages;
    if (seed % 2 == 1) std::swap(passes[1], passes[2]);
    checked(RandomProgram(seed).text(), passes);
  }
}

TEST(RandomPrograms, AreShardedAlikeAsOpsAndAsKernels) {
  for (unsigned seed = 1000; seed < 1050 && !HasFailure(); ++seed) {
    const std::string text = RandomProgram(seed).text();
    Names passes = kStages;
    passes.insert(passes.begin(), "LegalizeOps");
    const Module kernels = checked(text, passes);
    const Module ops = after(parse(text), kStages);
    EXPECT_EQ(collectives_of(kernels), collectives_of(ops)) << text;
    EXPECT_TRUE(kernels.entry().global == ops.entry().global) << text;
  }
}

TEST(RandomPrograms, ReadBackAndAgreeAtEveryStage) {
  for (unsigned seed = 2000; seed < 2060 && !HasFailure(); ++seed) {
    Names passes{"Canonicalize"};
    passes.insert(passes.end(), kStages.begin(), kStages.end());
    passes.insert(passes.end(),
                  {"FuseOps", "EmitKernels", "FallbackDistribute", "LowerTIR", "PlanMemory"});
    checked(RandomProgram(seed).text(), passes);
  }
}

}  // namespace
}  // namespace meshloom::sharding_test
