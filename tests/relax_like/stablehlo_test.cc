#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <sstream>

#include "../core/damaged_text.h"
#include "relax_like/stablehlo/converters.h"
#include "relax_like/text/parser.h"
#include "relax_like/text/printer.h"

namespace meshloom {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

const char* const kPretty = R"(#loc1 = loc("x")
#rows = #sdy.sharding<@mesh, [{"a"}, {}]>
module @jit_f attributes {mhlo.num_partitions = 4 : i32} {
  func.func public @main(%x: tensor<4x6xf32> {jax.buffer_donor = true, sdy.sharding = #rows} loc("x"),
                         %i: tensor<2x1xi32> {sdy.sharding = #sdy.sharding<@empty, [{}, {}]>})
      -> (tensor<2xf32> {jax.result_info = "result", sdy.sharding = #sdy.sharding<@mesh, [{"b"}]>}) {
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32> loc(#loc1)
    %0 = "stablehlo.gather"(%x, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 6>}> : (tensor<4x6xf32>, tensor<2x1xi32>) -> tensor<2x6xf32>
    %1 = stablehlo.dot_general %0, %x, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT] : (tensor<2x6xf32>, tensor<4x6xf32>) -> tensor<2x4xf32>
    %2 = sdy.sharding_constraint %1 <@mesh, [{"b"}, {?}]> : tensor<2x4xf32>
    %3:2 = call @halves(%2) : (tensor<2x4xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>)
    %4 = stablehlo.compare GE, %3#0, %3#1, FLOAT : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
    %5 = stablehlo.select %4, %3#0, %3#1 {unknown = #other.thing<[1, (i32) -> i32]>, flag} : tensor<2x2xi1>, tensor<2x2xf32>
    %6 = stablehlo.reduce(%5 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
    return %6 : tensor<2xf32> loc(#loc)
  } loc(#loc)
  func.func private @halves(%arg0: tensor<2x4xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
    %0 = stablehlo.slice %arg0 [0:2, 1:4:2] : (tensor<2x4xf32>) -> tensor<2x2xf32>
    %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
    return %0, %1 : tensor<2x2xf32>, tensor<2x2xf32>
  }
  sdy.mesh @mesh = <["a"=2, "b"=2]> {stablehlo.mesh = {axes = [{name = "a", size = 2 : i64}]}}
  sdy.mesh @empty = <[]>
} loc(#loc)
#loc = loc(callsite(#loc1 at "f":10:2 to :11))
)";

const char* const kGeneric = R"("builtin.module"() <{sym_name = "jit_f"}> ({
  "sdy.mesh"() <{mesh = #sdy.mesh<["a"=2, "b"=2]>, sym_name = "mesh"}> : () -> ()
  "func.func"() <{arg_attrs = [{tf.aliasing_output = 0 : i32, sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}, {}], function_type = (tensor<4x6xf32>, tensor<2x1xi32>) -> tensor<2xf32>, res_attrs = [{sdy.sharding = #sdy.sharding<@mesh, [{"b"}]>}], sym_name = "main"}> ({
  ^bb0(%x: tensor<4x6xf32>, %i: tensor<2x1xi32>):
    %cst = "stablehlo.constant"() <{value = dense<0xFF800000> : tensor<f32>}> : () -> tensor<f32>
    %0 = "stablehlo.gather"(%x, %i) {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = dense<[1, 6]> : tensor<2xi64>} : (tensor<4x6xf32>, tensor<2x1xi32>) -> tensor<2x6xf32>
    %1 = "stablehlo.dot_general"(%0, %x) <{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>}> : (tensor<2x6xf32>, tensor<4x6xf32>) -> tensor<2x4xf32>
    %2 = "sdy.sharding_constraint"(%1) <{sharding = #sdy.sharding<@mesh, [{"b"}, {?}]>}> : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %a, %b = "func.call"(%2) <{callee = @halves}> : (tensor<2x4xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>)
    %4 = "stablehlo.compare"(%a, %b) <{comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
    %5 = "stablehlo.select"(%4, %a, %b) : (tensor<2x2xi1>, tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %6 = "stablehlo.reduce"(%5, %cst) <{dimensions = array<i64: 1>}> ({
    ^bb0(%p: tensor<f32>, %q: tensor<f32>):
      %r = "stablehlo.maximum"(%p, %q) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%r) : (tensor<f32>) -> ()
    }) : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
    "func.return"(%6) : (tensor<2xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>), sym_name = "halves"}> ({
  ^bb0(%arg0: tensor<2x4xf32>):
    %0 = "stablehlo.slice"(%arg0) <{limit_indices = array<i64: 2, 4>, start_indices = array<i64: 0, 1>, strides = array<i64: 1, 2>}> : (tensor<2x4xf32>) -> tensor<2x2xf32>
    %1 = "stablehlo.transpose"(%0) <{permutation = array<i64: 1, 0>}> : (tensor<2x2xf32>) -> tensor<2x2xf32>
    "func.return"(%0, %1) : (tensor<2x2xf32>, tensor<2x2xf32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 4 : i32} : () -> ()
)";

const char* const kExpected = R"(meshloom 1
mesh @mesh = [a=2, b=2]

func @halves(%arg0: f32[2, 4]) {
  %0 = slice(%arg0, start=[0, 1], shape=[2, 2], stride=[1, 2]) : f32[2, 2]
  %1 = transpose(%0, perm=[1, 0]) : f32[2, 2]
  return %0, %1
}

func @main(donate %arg0: f32[4, 6] on @mesh[a, _], %arg1: i32[2, 1]) {
  %0 = constant(value=f32(-inf)) : f32[]
  %1 = gather(%arg0, %arg1, shape=[2, 6], offset_dims=[1], collapsed_dims=[0], start_dims=[0], index_dim=1) : f32[2, 6]
  %2 = dot(%1, %arg0, spec="ab,cb->ac") : f32[2, 4]
  %3 = annotate_sharding(%2) : f32[2, 4] on @mesh[b, ?]
  %4, %5 = call(%3, callee=@halves) : f32[2, 2], f32[2, 2]
  %6 = ge(%4, %5) : bool[2, 2]
  %7 = select(%6, %4, %5) : f32[2, 2]
  %8 = reduce_max(%7, dims=[1]) : f32[2]
  %9 = annotate_sharding(%8) : f32[2] on @mesh[b]
  return %9
}
)";

Module parse(const std::string& text) { return parse_module(text, "f"); }

// A module whose line 3 is `op`.
std::string around(const std::string& op) {
  return "sdy.mesh @m = <[\"a\"=4, \"b\"=2]>\n"
         "func.func @main(%x: tensor<4x4xf32>, %s: tensor<f32>, %i: tensor<i32>, %p: tensor<4xi1>, "
         "%h: tensor<2x3x4xbf16>) {\n" +
         op + "\nreturn\n}";
}

// The nodes that `op` becomes, without the name of the first.
std::string nodes_of(const std::string& op) {
  const std::string text = print(parse(around(op)));
  const size_t start = text.find("%0 = ") + 5;
  return text.substr(start, text.rfind("\n  return") - start);
}

std::string error_in(const std::string& op) {
  return test::error_of([&] { parse(around(op)); });
}

TEST(StableHlo, ReadsThePrettyForm) { EXPECT_EQ(print(parse(kPretty)), kExpected); }

TEST(StableHlo, ReadsTheGenericForm) { EXPECT_EQ(print(parse(kGeneric)), kExpected); }

TEST(StableHlo, NodesAreLocatedAtTheirOps) {
  EXPECT_EQ(parse(kPretty).entry().nodes[2].location.str(), "f:9:10");
}

TEST(StableHlo, ReadsEveryFormOfConstant) {
  const auto value = [](const std::string& text) {
    return nodes_of("%0 = stablehlo.constant " + text);
  };
  EXPECT_EQ(value("dense<[[1, -2], [3, 4]]> : tensor<2x2xi8>"),
            "constant(value=i8[2, 2](1, -2, 3, 4)) : i8[2, 2]");
  EXPECT_EQ(value(R"(dense<"0x0100FFFF"> : tensor<2xui16>)"),
            "constant(value=u16[2](1, 65535)) : u16[2]");
  EXPECT_EQ(value(R"(dense<"0x010001"> : tensor<3xi1>)"),
            "constant(value=bool[3](true, false, true)) : bool[3]");
  EXPECT_EQ(value(R"(dense<"0x05"> : tensor<3xi1>)"),
            "constant(value=bool[3](true, false, true)) : bool[3]");
  EXPECT_EQ(value("dense<> : tensor<0x4xf32>"), "constant(value=f32[0, 4]()) : f32[0, 4]");
  EXPECT_EQ(value("dense<1.500000e+00> : tensor<1000000x1000000xbf16>"),
            "constant(value=bf16(1.5)) : bf16[]\n"
            "  %1 = broadcast(%0, shape=[1000000, 1000000], dims=[]) : bf16[1000000, 1000000]");
}

TEST(StableHlo, ADotPutsBatchDimensionsFirstAndMayWiden) {
  EXPECT_EQ(nodes_of("%0 = stablehlo.dot_general %h, %h, batching_dims = [1] x [1], "
                     "contracting_dims = [2] x [2] "
                     ": (tensor<2x3x4xbf16>, tensor<2x3x4xbf16>) -> tensor<3x2x2xf32>"),
            R"(dot(%arg4, %arg4, spec="abc,dbc->bad", dtype=f32) : f32[3, 2, 2])");
}

TEST(StableHlo, AReductionCombinesAnInitThatIsNotTheIdentity) {
  EXPECT_EQ(
      nodes_of(
          R"(%0 = stablehlo.reduce(%x init: %s) across dimensions = [0, 1] : (tensor<4x4xf32>, tensor<f32>) -> tensor<f32>
                        reducer(%a: tensor<f32>, %b: tensor<f32>) {
                          %c = stablehlo.multiply %b, %a : tensor<f32>
                          stablehlo.return %c : tensor<f32>
                        })"),
      "reduce_product(%arg0, dims=[0, 1]) : f32[]\n  %1 = mul(%0, %arg1) : f32[]");
}

TEST(StableHlo, ArithmeticOnBoolsIsLogic) {
  EXPECT_EQ(nodes_of("%0 = stablehlo.add %p, %p : tensor<4xi1>"), "or(%arg3, %arg3) : bool[4]");
  EXPECT_THAT(
      nodes_of("%c = stablehlo.constant dense<true> : tensor<i1>\n"
               "%0 = stablehlo.reduce(%p init: %c) applies stablehlo.and across dimensions = [0] "
               ": (tensor<4xi1>, tensor<i1>) -> tensor<i1>"),
      testing::EndsWith("reduce_min(%arg3, dims=[0]) : bool[]"));
}

TEST(StableHlo, ReadsOpsWithKeywords) {
  EXPECT_EQ(nodes_of("%0 = stablehlo.iota dim = 1 : tensor<2x3xi32>"),
            "iota(dtype=i32, shape=[2, 3], dim=1) : i32[2, 3]");
  EXPECT_EQ(nodes_of("%0 = stablehlo.concatenate %p, %p, dim = 0 : (tensor<4xi1>, tensor<4xi1>) -> "
                     "tensor<8xi1>"),
            "concatenate(%arg3, %arg3, dim=0) : bool[8]");
  EXPECT_EQ(nodes_of("%0 = stablehlo.dynamic_slice %p, %i, sizes = [2] : (tensor<4xi1>, "
                     "tensor<i32>) -> tensor<2xi1>"),
            "dynamic_slice(%arg3, %arg2, shape=[2]) : bool[2]");
}

TEST(StableHlo, ComposesOpsThatTheGraphLacks) {
  EXPECT_EQ(nodes_of("%0 = chlo.square %s : tensor<f32> -> tensor<f32>"),
            "mul(%arg1, %arg1) : f32[]");
  EXPECT_EQ(nodes_of("%0 = stablehlo.logistic %s : tensor<f32>"),
            "constant(value=f32(1.0)) : f32[]\n  %1 = neg(%arg1) : f32[]\n  %2 = exp(%1) : f32[]\n"
            "  %3 = add(%0, %2) : f32[]\n  %4 = div(%0, %3) : f32[]");
  EXPECT_THAT(nodes_of("%0 = stablehlo.clamp %s, %x, %s : (tensor<f32>, tensor<4x4xf32>, "
                       "tensor<f32>) -> tensor<4x4xf32>"),
              testing::EndsWith("min(%1, %2) : f32[4, 4]"));
}

TEST(StableHlo, ReadsShardyInFull) {
  EXPECT_EQ(
      nodes_of(
          R"(%0 = sdy.reshard %x <@m, [{"a":(2)2}, {}], unreduced=max{"b"}> : tensor<4x4xf32>)"),
      "redistribute(%arg0) : f32[4, 4] on @m[a:(2)2, _] partial(max: b)");
  EXPECT_EQ(
      nodes_of(
          R"(%0 = stablehlo.abs %x {sdy.sharding = #sdy.sharding_per_value<[<mesh<["a"=4, "b"=2]>,
                        [{}, {"a", ?}p1], replicated={"b"}>]>} : tensor<4x4xf32>)"),
      "abs(%arg0) : f32[4, 4]\n  %1 = annotate_sharding(%0) : f32[4, 4] on @m[_, (a, ?)] "
      "replicated(b) priority(0, 1)");
  EXPECT_THAT(print(parse(R"(func.func @main(%x: tensor<2xf32> {sdy.sharding =
                  #sdy.sharding<mesh<["x"=2], device_ids=[1, 0]>, [{"x"}]>}) { return })")),
              HasSubstr("mesh @mesh = [x=2] device_ids=[1, 0]\n"));
}

TEST(StableHlo, NamesWhatIsNotSupported) {
  EXPECT_EQ(error_in("%0 = stablehlo.fft %x, type = FFT, length = [4] : tensor<4x4xf32>"),
            "f:3:6: the op stablehlo.fft is not supported");
  EXPECT_EQ(error_in("%0 = stablehlo.abs %x : tensor<*xf32>"),
            "f:3:25: a tensor of unknown rank is not supported");
  EXPECT_EQ(error_in("%0 = stablehlo.abs %x : tensor<4xcomplex<f32>>"),
            "f:3:25: the element type 'complex' is not supported");
  EXPECT_EQ(error_in("%0 = stablehlo.abs %x : !stablehlo.future"),
            "f:3:25: the type !stablehlo.future is not supported");
  EXPECT_EQ(error_in("%0 = stablehlo.compare LT, %i, %i, TOTALORDER : (tensor<i32>, tensor<i32>) "
                     "-> tensor<i1>"),
            "f:3:6: stablehlo.compare: expected floats, got i32[]");
}

TEST(StableHlo, TheManualListsEveryOpAndNoOther) {
  const auto without_dialect = [](const std::string& op) { return op.substr(op.find('.') + 1); };
  std::set<std::string> registered;
  for (const std::string& op : stablehlo::supported_ops()) registered.insert(without_dialect(op));
  std::ifstream manual(STABLEHLO_MANUAL);
  std::string line;
  while (std::getline(manual, line) && line != "## Ops") continue;
  std::set<std::string> listed;
  while (std::getline(manual, line) && !line.starts_with("## ")) {
    if (!line.starts_with('|')) continue;
    std::istringstream cell(line.substr(0, line.find('|', 1)));
    for (std::string op; std::getline(cell, op, '`') && std::getline(cell, op, '`');) {
      listed.insert(without_dialect(op));
    }
  }
  EXPECT_THAT(listed, testing::ContainerEq(registered));
}

TEST(StableHlo, ErrorsSayWhereAndWhat) {
  EXPECT_EQ(error_in("%0 = stablehlo.abs %x : tensor<4xf32>"),
            "f:3:6: stablehlo.abs: expected the declared result type (f32[4]), found (f32[4, 4])");
  EXPECT_EQ(error_in("%0 = stablehlo.abs %y : tensor<4xf32>"),
            "f:3:20: expected a value defined earlier, found %y");
  EXPECT_EQ(error_in("%0 = stablehlo.constant dense<[1, 2]> : tensor<3xi32>"),
            "f:3:31: expected 3 entries in dimension 0 of i32[3], found 2");
  EXPECT_EQ(error_in("%0 = sdy.reshard %s <@other, []> : tensor<f32>"),
            "f:3:22: expected a declared mesh, found @other");
  EXPECT_THAT(error_in("%0 = stablehlo.add %x, %s : tensor<4x4xf32>"), StartsWith("f:3:6: add: "));
  EXPECT_THAT(
      error_in("%0 = stablehlo.dot_general %x, %x, contracting_dims = [2] x [0] : tensor<4x4xf32>"),
      StartsWith("f:3:6: stablehlo.dot_general: expected contracting dimensions in pairs"));
}

TEST(StableHlo, ReadsALongChain) {
  std::string chain = "%v0 = stablehlo.negate %s : tensor<f32>\n";
  for (int i = 1; i < 100000; ++i)
    chain += fmt::format("%v{} = stablehlo.negate %v{} : tensor<f32>\n", i, i - 1);
  EXPECT_EQ(parse(around(chain)).entry().nodes.size(), 100000);
}

TEST(StableHlo, DamageGivesALocatedError) {
  test::expect_located_errors_when_damaged(kPretty, parse);
  test::expect_located_errors_when_damaged(kGeneric, parse);
}

}  // namespace
}  // namespace meshloom
