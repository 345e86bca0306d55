#include <gtest/gtest.h>

#include <random>

#include "../core/damaged_text.h"
#include "relax_like/builder.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"
#include "relax_like/structural_equal.h"
#include "relax_like/text/parser.h"
#include "relax_like/text/printer.h"
#include "tir/text/parser.h"

namespace meshloom {
namespace {

using test::error_of;
using testing::HasSubstr;
using testing::StartsWith;

const char* const kEverything = R"(meshloom 1
mesh @m = [data=2, model=4] device_ids=[7, 6, 5, 4, 3, 2, 1, 0]
symbol n (max=1024, multiple=2)
require n + 2 <= 512 "slice: the end in dimension 0"

kernel @dot(a: f32[n, 4], b: f32[4, 2]) -> (out: f32[n, 2]) {
  block out[%i < n, %j < 2] = sum(%k < 4) a[%i, %k] * b[%k, %j]
}

func @both(%a: f32[n, 2]) {
  %0 = exp(%a) : f32[n, 2]
  return %a, %0
}

func @main(%x: f32[n, 4] on @m[data, _], donate %"w/0": f32[4, 2] on @m[(data, model:(1)2), ?]) {
  %y = dot(%x, %"w/0", spec="ik,kj->ij") : f32[n, 2] on @m[data, _] partial(sum: model)
  %z = call_tir(%x, %"w/0", kernel=@dot) : f32[n, 2]
  %c = constant(value=f32[3](1.0, -0.0, 0x7fc00001)) : f32[3]
  %p, %q = call(%z, callee=@both) : f32[n, 2], f32[n, 2]
  %f = fusion(%q) : f32[n, 2] {
    (%x: f32[n, 2])
    %y = tanh(%x) : f32[n, 2]
    return %y
  }
  %r = reshape(%f, shape=[2 * n]) : f32[2 * n] on @m[(model, ?)]
  return %y, %r, %c
}
)";

Module parse(const std::string& text) { return parse_module(text, "f"); }

std::string error_in(const std::string& text) {
  return error_of([&] { parse(text); });
}

// The error in a node that is on line 3.
std::string error_in_node(const std::string& node) {
  return error_in("mesh @m = [data=2]\nfunc @f(%x: f32[8]) {\n" + node + "\nreturn %y\n}");
}

void expect_round_trip(const Module& module) {
  const std::string text = print(module);
  SCOPED_TRACE(text.substr(0, 4000));
  const Module again = parse(text);
  EXPECT_TRUE(structural_equal(again, module));
  EXPECT_TRUE(print(again) == text);
}

Tensor random_tensor(std::mt19937_64& random) {
  const auto dtype = static_cast<DType>(random() % 13);
  Extents shape(random() % 4);
  for (int64_t& size : shape) size = static_cast<int64_t>(random() % 9);
  Tensor tensor(dtype, shape);
  const uint64_t spread = random() % 4 == 0 ? 0 : ~uint64_t{0};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, {dtype, ~(random() & spread) >>
                              (dtype == DType::Bool ? 63 : 64 - 8 * byte_width(dtype))});
  }
  return tensor;
}

Sharding random_sharding(std::mt19937_64& random, const MeshPtr& mesh, size_t rank) {
  Sharding sharding = Sharding::replicated(mesh, rank);
  for (const Axis& axis : {mesh->axis("_"), mesh->sub_axis("two words", 2, 2), mesh->axis("R")}) {
    const size_t d = random() % (rank + 2);
    if (d < rank) sharding.dims[d].axes.push_back(axis);
    if (d == rank) sharding.partial.push_back(axis);
  }
  for (Sharding::Dim& dim : sharding.dims) dim.open = random() % 3 == 0;
  if (!sharding.partial.empty() && random() % 2 == 0) sharding.reducer = Reducer::Max;
  return sharding;
}

FunctionPtr random_function(std::mt19937_64& random, const MeshPtr& mesh, const Type& type,
                            int depth) {
  const std::array<const char*, 9> names = {"", "x", "x", "x_1", "0", "_", "a b", "\"\n\\", "权重"};
  Builder builder(names[random() % names.size()]);
  std::vector<Value> values{builder.param(names[1 + random() % 8], type, random() % 2 == 0)};
  std::vector<Value> constants;
  for (int i = 0; i < 8; ++i) {
    const Value a = values[random() % values.size()];
    const uint64_t choice = random() % 4;
    if (choice == 0) {
      values.push_back(builder.add(kAnnotateSharding, {a}, {},
                                   {type.with(random_sharding(random, mesh, type.rank()))})[0]);
    } else if (choice == 1 && depth > 0) {
      values.push_back(
          builder.add(kCall, {a}, {{"callee", random_function(random, mesh, type, depth - 1)}})[0]);
    } else {
      values.push_back(builder.op("add", {a, values.back()}));
    }
    builder.set_name(values.back(), names[random() % names.size()]);
  }
  return builder.finish({values.back(), builder.constant(random_tensor(random))});
}

TEST(ModuleText, PrintsAsItWasWritten) { EXPECT_EQ(print(parse(kEverything)), kEverything); }

TEST(ModuleText, ASketchNeedsNoVersionSymbolsOrTypes) {
  const Module module = parse(R"(
    mesh @m = [data=2, model=4]
    func @mlp(%x: f32[n, 64] on @m[data, _], %w1: f32[64, 256] on @m[_, model], %w2: f32[256, 64]) {
      %h = matmul(%x, %w1)
      %a = gelu(%h)
      %y = matmul(%a, %w2)    // a comment
      return %y
    })");
  EXPECT_EQ(module.symbols, std::vector<Symbol>{{.name = "n"}});
  EXPECT_EQ(module.entry().type_of(module.entry().results[0]).str(), "f32[n, 64]");
  expect_round_trip(module);
}

TEST(ModuleText, KeepsStagesAndTheGlobalSignature) {
  const std::string text = R"(meshloom 1
mesh @m = [data=2]
after PropagateSharding, LowerGlobalViewToLocalView, LegalizeRedistribute, LowerDistIR

func @main(%x: f32[4])
  global (f32[8] on @m[data]) -> (f32[8] on @m[_]) {
  %0 = ccl.allgather(%x, over=@m[data], dim=0) : f32[8]
  return %0
}
)";
  EXPECT_EQ(print(parse(text)), text);
}

TEST(ModuleText, KeepsAFunctionForEachDevice) {
  const std::string text = R"(meshloom 1
mesh @grid = [x=2]

func @main(%x: f32[4]) on @grid {
  ccl.send(%x, over=@grid[x], sources=[0], targets=[1], channel=3)
  %0 = ccl.receive(over=@grid[x], sources=[0], targets=[1], channel=3) : f32[4]
  return %0
}
)";
  EXPECT_EQ(print(parse(text)), text);
  expect_round_trip(parse(text));
  EXPECT_EQ(error_in("func @f() on @m { return }"),
            "f:1:14: expected a mesh of this module, found @m");
  EXPECT_THAT(error_in(text + "func @g(%x: f32[4]) { %y = call(%x, callee=@main) return %y }"),
              HasSubstr("only per-device code may call it"));
}

TEST(ModuleText, ADeclaredResultIsCheckedAndItsShardingIsAnAnnotation) {
  EXPECT_THAT(
      print(parse("mesh @m = [a=2] func @f(%x: f32[8]) -> (f32[8] on @m[a]) { return %x }")),
      HasSubstr("%0 = annotate_sharding(%x) : f32[8] on @m[a]\n  return %0"));
  EXPECT_EQ(error_in("func @f(%x: f32[8]) -> f32[4] { return %x }"),
            "f:1:33: expected results of type (f32[4]), found (f32[8])");
}

TEST(ModuleText, NamesResolveInAnyOrder) {
  const Module module = parse(R"(
    func @main(%x: f32[n] on @m[a]) { %y = call(%x, callee=@inner) return %y }
    func @inner(%x: f32[n]) { %y = call_tir(%x, kernel=@k) return %y }
    func @other() { return }
    require 2 <= n
    kernel @k(a: f32[n]) -> (b: f32[n]) { block b[%i < n] = a[%i] }
    symbol n (max=9)
    mesh @m = [a=2])");
  EXPECT_EQ(join(module.functions, " ", [](const FunctionPtr& f) { return f->name; }),
            "main other");
  EXPECT_EQ(module.symbols.at(0).max, 9);
  expect_round_trip(module);
}

TEST(ModuleText, EqualKernelsAreListedOnceAndOthersApart) {
  Builder builder("main");
  Value value = builder.param("x", {DType::F32, {4}});
  for (const char* function : {"exp", "log", "exp"}) {
    value = builder.call_kernel(
        tir::parse_kernel(fmt::format(
            "kernel @k(a: f32[4]) -> (b: f32[4]) {{ block b[%i < 4] = {}(a[%i]) }}", function)),
        {value});
  }
  const Module module{.functions = {builder.finish({value})}};
  EXPECT_THAT(print(module),
              HasSubstr("call_tir(%0, kernel=@k_1) : f32[4]\n  %2 = call_tir(%1, kernel=@k)"));
  expect_round_trip(module);
}

TEST(ModuleText, LocationsArePrintedOnRequest) {
  const Module module =
      parse_module("func @f(%x: f32[]) {\n  %y = neg(%x)\n  return %y\n}", "a \"b\".loom");
  EXPECT_THAT(print(module), testing::Not(HasSubstr("loc(")));
  EXPECT_EQ(parse(print(module, true)).entry().nodes[0].location.str(), "a \"b\".loom:2:8");
}

TEST(ModuleText, ReadsTypesShardingsAndSizesAlone) {
  const Module module = parse(kEverything);
  EXPECT_EQ(parse_type("bf16[n, 8] on @m[R, S[0]]", module).str(), "bf16[n, 8] on @m[model, _]");
  EXPECT_EQ(parse_type("f32[8] on @m[S[0], S[0]]", module).str(), "f32[8] on @m[(data, model)]");
  EXPECT_EQ(parse_sharding("@m[?] partial(max: data, model)", module).partial.size(), 2);
  EXPECT_EQ(parse_sym_int("2 * (n + 1)", module).str(), "2 * n + 2");
  EXPECT_THAT(error_of([&] { parse_sym_int("n n", module); }),
              StartsWith("<size>:1:3: expected the end"));
  EXPECT_THAT(error_of([&] { parse_type("f32[8] on @m[S[1], R]", module); }),
              HasSubstr("a dimension below 1, found 1"));
}

TEST(ModuleText, RandomModulesReadBack) {
  const auto mesh =
      std::make_shared<const Mesh>(Mesh{"the mesh", {{"_", 2}, {"two words", 4}, {"R", 3}}, {}});
  const SymInt n = SymInt::symbol("min");
  for (uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    std::mt19937_64 random(seed);
    Shape shape{n, floordiv(n, 2) + 1, 0};
    shape.resize(seed % 4);
    expect_round_trip({.meshes = {mesh},
                       .symbols = {{"min", 2, 64, 2, 8}},
                       .functions = {random_function(random, mesh, {DType::F32, shape}, 2)}});
  }
}

TEST(ModuleText, ALongChainReadsBack) {
  Builder builder("main");
  Value value = builder.param("x", {DType::F32, {4}});
  for (int i = 0; i < 100000; ++i) {
    value = builder.op("neg", {value});
    builder.set_name(value, "x");
  }
  expect_round_trip({.functions = {builder.finish({value})}});
}

TEST(ModuleText, ErrorsInNodesSayWhereAndWhat) {
  EXPECT_EQ(error_in_node("%y = neg(%x"), "f:4:1: expected ',' or ')', found 'return'");
  EXPECT_EQ(error_in_node("%x = neg(%x)"),
            "f:3:1: expected a new name, found %x, which is already defined");
  EXPECT_EQ(
      error_in_node("%y = transpose(%x, dims=[0])"),
      "f:3:20: transpose: expected an operand such as %x or an attribute (perm), found 'dims'");
  EXPECT_EQ(error_in_node("%y = reshape(%x, shape=[k])"),
            "f:3:25: expected an integer or a declared symbol, found 'k'");
  EXPECT_EQ(error_in_node("%y = constant(value=i8[3](1, 2))"),
            "f:3:21: expected 3 elements for i8[3], or one to repeat, found 2");
  EXPECT_THAT(error_in_node("%y = neg(%y)"),
              StartsWith("f:3:10: expected a value defined earlier"));
  EXPECT_THAT(error_in_node("%y = tanhh(%x)"),
              testing::MatchesRegex("f:3:6: .*did you mean tanh.*"));
  EXPECT_THAT(error_in_node("%y = neg(%x) : f32[4]"), StartsWith("f:3:6: neg: "));
  EXPECT_THAT(error_in_node("%y = neg(%x) : f32[8] on @m[model]"), StartsWith("f:3:29: "));
  EXPECT_THAT(error_in_node("%y = neg(%x) : f32[8] on @m[_, _]"), StartsWith("f:3:26: "));
  EXPECT_THAT(error_in_node("%y = fusion(%x) { (%a: f32[8]) return %x }"),
              StartsWith("f:3:39: expected a value"));
}

TEST(ModuleText, ErrorsInDeclarationsSayWhereAndWhat) {
  EXPECT_EQ(error_in(""),
            "f:1:1: expected 'mesh', 'symbol', 'require', 'after', 'kernel' or 'func', found the "
            "end of the text");
  EXPECT_EQ(error_in("meshloom 2"),
            "f:1:10: expected version 1 of the text format, found version 2, which needs a newer "
            "meshloom");
  EXPECT_EQ(error_in("func @f() { return }\nfunc @f() { return }"),
            "f:2:6: expected a new name, found a second function @f");
  EXPECT_EQ(error_in("func @f() { call(callee=@g) return }\nfunc @g() { call(callee=@f) return }"),
            "f:2:25: expected no recursion, found that @f calls itself");
  EXPECT_THAT(error_in("func @f(%x: f32[2] on @m[a]) { return }"),
              StartsWith("f:1:23: expected a declared mesh, found @m"));
  EXPECT_EQ(error_in("require n <= 4 func @f() { return }"),
            "f:1:9: expected an integer or a declared symbol, found 'n'");
  EXPECT_THAT(error_in("mesh @a = [x=2]\nmesh @b = [x=4]"), StartsWith("f:2:6: "));
  EXPECT_THAT(error_in("\nmesh @m = [a=0]"), StartsWith("f:2:11: "));
  EXPECT_THAT(error_in("\nsymbol n (min=4, max=2)"), StartsWith("f:2:8: "));
}

TEST(ModuleText, DeepCallsAndRegionsAreRefused) {
  std::string callees_first = "func @f0() { return }\n";
  std::string callers_first;
  std::string regions = "func @f() {";
  for (int i = 0; i < 5000; ++i) {
    callees_first += fmt::format("func @f{}() {{ call(callee=@f{}) return }}\n", i + 1, i);
    callers_first += fmt::format("func @f{}() {{ call(callee=@f{}) return }}\n", i, i + 1);
    regions += " fusion() { ()";
  }
  EXPECT_THAT(error_in(callees_first), HasSubstr("at most 200 nested calls"));
  EXPECT_THAT(error_in(callers_first), HasSubstr("at most 200 nested calls"));
  EXPECT_THAT(error_in(regions + std::string(5001, '}')), HasSubstr("levels of nesting"));
}

TEST(ModuleText, DamageGivesALocatedError) {
  test::expect_located_errors_when_damaged(kEverything, parse);
}

}  // namespace
}  // namespace meshloom
