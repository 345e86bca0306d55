// Sweeps and seeded random programs. A failure prints the program and the stage that went wrong.
#include <algorithm>
#include <map>

#include "passes/distributed/exchange_plan.h"
#include "relax_like/builder.h"
#include "sharding_support.h"

namespace meshloom::sharding_test {
namespace {

void check_all_pairs(const std::string& header, const std::string& shape, const Names& layouts) {
  for (const std::string& from : layouts) {
    std::string body;
    Names results;
    for (const std::string& to : layouts) {
      // Each move starts from a value of its own, or it would start from the nearest earlier one.
      const size_t i = results.size();
      body += fmt::format(
          "%a{0} = redistribute(%a) : f32[{1}] on @m{2}\n"
          "%b{0} = redistribute(%a{0}) : f32[{1}] on @m{3}\n",
          i, shape, from, to);
      results.push_back(fmt::format("%b{}", i));
    }
    checked(fmt::format("{} func @main(%a: f32[{}] on @m{}) {{\n{} return {} }}", header, shape,
                        from, body, join(results)));
    if (testing::Test::HasFailure()) return;
  }
}

const Names kLayouts = {"[_, _]",
                        "[x, _]",
                        "[y, _]",
                        "[_, x]",
                        "[_, y]",
                        "[x, y]",
                        "[y, x]",
                        "[(x, y), _]",
                        "[(y, x), _]",
                        "[_, (x, y)]",
                        "[_, (y, x)]",
                        "[_, _] partial(sum: x)",
                        "[_, _] partial(sum: y, x)",
                        "[_, _] partial(max: x, y)",
                        "[x, _] partial(sum: y)",
                        "[_, y] partial(min: x)"};

TEST(Redistribution, AllPairsOfUnevenLayouts) {
  check_all_pairs("mesh @m = [x=2, y=3]", "7, 11", kLayouts);
}

TEST(Redistribution, AllPairsOfSymbolicLayouts) {
  check_all_pairs("mesh @m = [x=2, y=2] symbol n (typical=5) symbol k (multiple=4, typical=4)",
                  "n, k", kLayouts);
}

TEST(Redistribution, AllPairsWithSubAxes) {
  check_all_pairs("mesh @m = [x=6]", "6, 5",
                  {"[x, _]", "[_, x]", "[x:(1)2, x:(2)3]", "[x:(3)2, x:(1)3]",
                   "[(x:(2)3, x:(1)2), _]", "[x:(1)3, _]", "[_, _] partial(sum: x)",
                   "[x:(1)2, _] partial(sum: x:(2)3)", "[_, _] partial(sum: x:(3)2)"});
}

TEST(ExchangePlan, TakesAsManyRoundsAsTheBusiestDevice) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) { return static_cast<int64_t>(random() % n); };
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t size = 1 + below(60);
    std::vector<distributed::Range> slices(1 + below(5));
    for (distributed::Range& slice : slices) {
      slice.begin = below(size);
      slice.end = slice.begin + 1 + below(size - slice.begin);
    }
    const distributed::ExchangePlan plan = distributed::plan_exchange(size, 2 + below(7), slices);
    std::map<std::pair<bool, int64_t>, size_t> last_round;
    std::map<std::pair<bool, int64_t>, size_t> load;
    size_t busiest = 0;
    for (size_t r = 1; r <= plan.rounds.size(); ++r) {
      for (const auto& message : plan.rounds[r - 1].messages) {
        for (const auto& end :
             {std::pair(true, message.source), std::pair(false, message.target)}) {
          ASSERT_LT(std::exchange(last_round[end], r), r);
          busiest = std::max(busiest, ++load[end]);
        }
      }
    }
    ASSERT_EQ(plan.rounds.size(), busiest);
  }
}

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
      values.push_back(value);
    }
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
    switch (below(10)) {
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
      default: return sum_of_slices(x);
    }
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

}  // namespace
}  // namespace meshloom::sharding_test
