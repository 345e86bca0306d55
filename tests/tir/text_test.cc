#include <gtest/gtest.h>

#include <random>

#include "../core/damaged_text.h"
#include "tir/text/parser.h"
#include "tir/text/printer.h"
#include "tir/verifier.h"

namespace meshloom::tir {
namespace {

using test::error_of;

const char* const kScheduled =
    R"(kernel @"all kinds"(old: f32[n, 16], ids: i32[n], for: f32[8, 16]) -> (out: f32[n, 16]) updates old {
  packed rows: f32[n, 16]
  block rows[%i < n, %j < 16] = { let %row = i64(ids[%i]); for[mod(%row, 8), %j] }
  for %t < n parallel {
    register else: f32[16]
    let %id = i64(ids[%t])
    prefetch rows[%t + 1, 0]
    for %u < 2 unrolled {
      for %v < 8 vector(8) {
        else[8 * %u + %v] = 0.0
      }
    }
    for %j < 16 {
      if less(%id, n) & %j < 15 {
        else[%j] = fma(rows[%t, %j], 2.0, -inf)
      }
      else[%j] = (max(%k < 16) rows[%t, %k]) - else[%j]
      if %id == 0 {
        out[%t, %j] = f32(index(%j + rank))
      } else {
        out[%t, %j] = %j < 4 ? else[%j] : 0x7fc00001
      }
    }
  }
}
)";

std::string with_value(const std::string& value) {
  return "kernel @k(x: f32[n], m: bool[n]) -> (out: f32[n]) {\nblock out[%i < n] = " + value +
         "\n}";
}

std::string reprinted(const std::string& value) {
  return print(parse_kernel(with_value(value)).only_block()->value);
}

std::string error_in(const std::string& value) {
  return error_of([&] { parse_kernel(with_value(value), "f"); });
}

// Well-typed expressions of every kind, over names that look like keywords.
class RandomExprs {
 public:
  explicit RandomExprs(uint64_t seed) : random_(seed) {}

  static std::vector<Buffer> inputs() {
    return {{"max", DType::F32, {8}},
            {"let", DType::I64, {8}},
            {"true", DType::Bool, {8}},
            {"f32", DType::BF16, {8}}};
  }

  Expr any(DType dtype, int depth) {
    if (depth == 0) return leaf(dtype);
    switch (random_() % 8) {
      case 0: return leaf(dtype);
      case 1: return cast(dtype, any(some_dtype(), depth - 1));
      case 2:
        return choose(any(DType::Bool, depth - 1), any(dtype, depth - 1), any(dtype, depth - 1));
      case 3: return some_let(dtype, depth - 1);
      case 4: return some_reduce(dtype, depth - 1);
      default: return some_call(dtype, depth - 1);
    }
  }

 private:
  DType some_dtype() { return inputs()[random_() % 4].dtype; }
  std::string fresh() { return fmt::format("%v{}", names_++); }

  SymInt some_index() {
    const auto term = [&] {
      return SymInt::symbol(indices_[random_() % indices_.size()]) *
             (static_cast<int64_t>(random_() % 5) - 2);
    };
    const SymInt sum = term() + static_cast<int64_t>(random_() % 3) - 1;
    return std::array{sum, sum * term(), floordiv(sum, 4), max(sum, term()),
                      pick(sum, {1, 5, 2})}[random_() % 5];
  }

  Expr leaf(DType dtype) {
    const uint64_t choice = random_() % 4;
    if (choice == 0 && dtype == DType::Bool) return less(some_index(), some_index());
    if (choice == 0 && dtype == DType::I64) return index(some_index());
    if (choice == 1 && !lets_.empty() && lets_.back().dtype() == dtype) return lets_.back();
    for (const Buffer& input : inputs()) {
      if (choice == 2 && input.dtype == dtype) return input.at({some_index()});
    }
    return constant(
        Scalar{dtype, random_() >> (dtype == DType::Bool ? 63 : 64 - 8 * byte_width(dtype))});
  }

  Expr some_let(DType dtype, int depth) {
    const Binding binding{fresh(), any(some_dtype(), depth)};
    const bool is_index = binding.value.dtype() == DType::I64;
    lets_.push_back(variable(binding.name, binding.value.dtype()));
    if (is_index) indices_.push_back(binding.name);
    const Expr body = any(dtype, depth);
    if (is_index) indices_.pop_back();
    lets_.pop_back();
    return let({binding}, body);
  }

  Expr some_reduce(DType dtype, int depth) {
    const Iter iter{fresh(), some_index()};
    indices_.push_back(iter.name);
    const Expr body = any(dtype, depth);
    indices_.pop_back();
    return reduce(static_cast<Reducer>(random_() % 4), {iter}, body);
  }

  Expr some_call(DType dtype, int depth) {
    while (true) {
      const PrimInfo& info = all_prims()[random_() % all_prims().size()];
      std::vector<DType> types(info.arity, is_comparison(info.prim) ? some_dtype() : dtype);
      if (info.prim == Prim::Select) types[0] = DType::Bool;
      if (is_conversion(info.prim) || !error_of([&] { result_type(info.prim, types); }).empty() ||
          result_type(info.prim, types) != dtype) {
        continue;
      }
      std::vector<Expr> args;
      for (const DType type : types) args.push_back(any(type, depth));
      return call(info.prim, args);
    }
  }

  std::mt19937_64 random_;
  std::vector<std::string> indices_{"n", "inf", "sum", "min", "let"};
  std::vector<Expr> lets_;
  int names_ = 0;
};

TEST(KernelText, EveryStatementPrintsAsItWasWritten) {
  const Kernel kernel = parse_kernel(kScheduled);
  verify(kernel, {{.name = "n"}});
  EXPECT_EQ(kernel.updates, 0);
  EXPECT_EQ(print(kernel), kScheduled);
}

TEST(KernelText, NumbersTakeTheTypeOfWhatTheyMeet) {
  EXPECT_EQ(reprinted("2 * x[%i] + 1"), "2.0 * x[%i] + 1.0");
  EXPECT_EQ(reprinted("0"), "f32(0.0)");
  EXPECT_EQ(reprinted("x[%i] * (1 / 3.0)"), "x[%i] * (f32(1.0) / f32(3.0))");
  EXPECT_EQ(reprinted("select(m[%i], -1, x[%i])"), "select(m[%i], -1.0, x[%i])");
}

TEST(KernelText, ArithmeticOnIteratorsStaysAnIndex) {
  EXPECT_EQ(reprinted("2 * %i <= n ? x[%i] : -inf"), "2 * %i < n + 1 ? x[%i] : -inf");
  EXPECT_EQ(reprinted("f32(min(%i - 1, 4))"), "f32(index(min(%i - 1, 4)))");
  EXPECT_EQ(reprinted("f32(%i == 3)"), "f32(index(%i) == 3)");
}

TEST(KernelText, AReductionTakesOneProduct) {
  EXPECT_EQ(reprinted("sum(%k < n) x[%k] * x[%i] + x[%i]"), "(sum(%k < n) x[%k] * x[%i]) + x[%i]");
}

TEST(KernelText, SemicolonsAreOptional) {
  EXPECT_EQ(reprinted("{ let %row = i64(x[%i])  x[%row] }"), "{ let %row = i64(x[%i]); x[%row] }");
}

TEST(KernelText, RandomExpressionsReadBack) {
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    const DType dtype = RandomExprs::inputs()[seed % 4].dtype;
    const Kernel kernel{
        .name = "k",
        .inputs = RandomExprs::inputs(),
        .outputs = {{"block", dtype, {}}},
        .body = {stmt(Store{"block", {}, RandomExprs(seed).any(dtype, 1 + seed % 5)})}};
    const std::string text = print(kernel);
    SCOPED_TRACE(text);
    ASSERT_TRUE(parse_kernel(text) == kernel);
  }
}

TEST(KernelText, ErrorsSayWhereAndWhat) {
  EXPECT_EQ(error_in("x[%i] +"), "f:3:1: expected an expression, found '}'");
  EXPECT_EQ(error_in("x[%i, 0]"),
            "f:2:21: expected an index for each dimension of x[n], found [%i, 0]");
  EXPECT_EQ(error_in("m[%i]"),
            "f:2:19: expected a value of type f32 for out, found one of type bool");
  EXPECT_EQ(error_in("exp(x[%i], 1)"), "f:2:21: exp: expected 1 argument, found 2");
  EXPECT_EQ(error_in("sqrtt(x[%i])"),
            "f:2:21: expected a function or an element type, found 'sqrtt'; did you mean sqrt?");
  EXPECT_EQ(error_in("{ let %a = x[%i]; x[%a] }"),
            "f:2:41: expected an i64 in an index, found %a of type f32");
  EXPECT_EQ(error_in("sum(%i < n) x[%i]"),
            "f:2:25: expected a new name, found %i, which is already defined");
  EXPECT_THAT(error_in("(sum(%k < n) x[%k]) + x[%k]"),
              testing::StartsWith("f:2:45: expected an iterator or a let in scope, found %k"));
  EXPECT_EQ(error_in("x[%i] + m[%i]"), "f:2:27: element types differ: f32 and bool");
}

TEST(KernelText, DepthIsLimitedAndLengthIsNot) {
  std::string sum = "x[0]";
  std::string choices;
  std::string lets = "{ let %a0 = x[%i];";
  for (int i = 0; i < 20000; ++i) {
    sum += " + x[0]";
    if (i < 1000) choices += fmt::format("%i < {} ? x[{}] : ", i, i);
    lets += fmt::format(" let %a{} = -%a{};", i + 1, i);
  }
  EXPECT_THAT(error_in(std::string(100000, '(')), testing::HasSubstr("levels of nesting"));
  EXPECT_THAT(error_in(sum), testing::HasSubstr("at most 2000 nested operations"));
  EXPECT_EQ(reprinted(choices + "0.0"), choices + "0.0");
  EXPECT_EQ(error_in(lets + " %a20000 }"), "");
}

TEST(KernelText, DamageGivesALocatedError) {
  test::expect_located_errors_when_damaged(
      kScheduled, [](const std::string& text) { parse_kernel(text, "f"); });
}

}  // namespace
}  // namespace meshloom::tir
