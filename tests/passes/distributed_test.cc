#include "sharding_support.h"

namespace meshloom::sharding_test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::ThrowsMessage;

Names collectives(const std::string& text) { return collectives_of(checked(text)); }

Names layouts(const std::vector<Type>& types) {
  Names names;
  for (const Type& type : types) names.push_back(type.sharding->str());
  return names;
}

tir::KernelPtr last_kernel(const Module& module) {
  return kernel_of(OpCall::of(module.entry(), module.entry().nodes.back()));
}

const char* const kMlp = R"(mesh @m = [data=2, model=4]
  func @main(%x: f32[6, 8] on @m[data, _], %w1: f32[8, 16] on @m[_, model], %b: f32[16],
             %w2: f32[16, 8]) {
    %h = matmul(%x, %w1)
    %g = add(%h, %b)
    %a = gelu(%g)
    %y = dot(%a, %w2, spec="ik,kj->ij")
    return %y
  })";

TEST(Sharding, AnMlpNeedsOneAllReduce) {
  const Module module = checked(kMlp);
  EXPECT_THAT(collectives_of(module), ElementsAre("all_reduce model f32[3, 8]"));
  EXPECT_THAT(layouts(module.entry().global->params),
              ElementsAre("@m[data, _]", "@m[_, model]", "@m[model]", "@m[model, _]"));
  EXPECT_THAT(layouts(module.entry().global->results), ElementsAre("@m[data, _]"));
  EXPECT_THAT(ops_of(module), Not(Contains("call_tir")));
}

TEST(Sharding, ACollectiveKeepsItsSourceAndReason) {
  const Module module = after(parse(kMlp), kStages);
  const Node& node = module.entry().nodes.back();
  EXPECT_EQ(node.location.line, 7);
  EXPECT_EQ(std::get<std::string>(node.attrs.at("reason")),
            "dot reduces a dimension split over model");
}

TEST(Sharding, AModuleWithNoMeshIsLeftAlone) {
  const Module module = parse("func @main(%x: f32[4]) { %y = exp(%x) return %y }");
  EXPECT_EQ(after(module, kStages).functions, module.functions);
}

TEST(Sharding, APassThatRunsTooEarlyNamesWhatIsMissing) {
  EXPECT_THAT([] { after(parse(kMlp), {kStages[0], kStages[1], kStages[3]}); },
              ThrowsMessage<Error>(HasSubstr("LegalizeRedistribute")));
}

TEST(Sharding, MeshesMustBeAlike) {
  const auto program = [](const std::string& other) {
    return "mesh @a = [x=2] mesh @b = " + other + R"(
      func @main(%p: f32[4] on @a[x],
                 %q: f32[4] on @b[x]) { %r = add(%p, %q) return %r })";
  };
  EXPECT_THAT(collectives(program("[x=2] device_ids=[0, 1]")), IsEmpty());
  EXPECT_THAT([&] { after(parse(program("[x=2] device_ids=[1, 0]")), kStages); },
              ThrowsMessage<Error>(testing::ContainsRegex("^test.loom:3:.*meshes @a and @b")));
}

TEST(Sharding, AnAxisOfSizeOneCostsNothing) {
  EXPECT_THAT(collectives(R"(mesh @m = [one=1, x=2]
    func @main(%a: f32[4, 6] on @m[(one, x), _], %w: f32[6, 4] on @m[one, _]) -> (f32[4, 4] on @m[x, one]) {
      %y = matmul(%a, %w)
      return %y
    })"),
              IsEmpty());
  EXPECT_THAT(collectives(R"(mesh @m = [one=1, x=2] after PropagateSharding
    func @main(%a: f32[4, 6] on @m[(one, x), _]) {
      %b = redistribute(%a) : f32[4, 6] on @m[x, one]
      %c = ccl.allgather(%b, over=@m[one], dim=1)
      return %c
    })"),
              IsEmpty());
}

TEST(PropagateSharding, FlowsBackwardsThroughCallsAndReshapes) {
  const Module module = checked(R"(mesh @m = [x=2, y=2]
    func @double(%v: f32[4, 6]) { %w = add(%v, %v) return %w }
    func @main(%a: f32[24], %b: f32[6, 4] on @m[_, ?]) -> (f32[4, 6] on @m[x, y]) {
      %r = reshape(%a, shape=[4, 6])
      %t = transpose(%b, perm=[1, 0])
      %s = mul(%r, %t)
      %d = call(%s, callee=@double)
      return %d
    })");
  EXPECT_THAT(layouts(module.entry().global->params), ElementsAre("@m[x]", "@m[_, x]"));
  EXPECT_THAT(collectives_of(module), IsEmpty());
}

TEST(PropagateSharding, MovesTheSmallerOperandAndOnlyOnce) {
  const auto program = [](int rows, int columns) {
    return fmt::format(R"(mesh @m = [x=2]
      func @main(%a: f32[{}, 4] on @m[x, _], %w: f32[4, {}] on @m[_, x]) {{
        %y = matmul(%a, %w)
        %z = matmul(%a, %w)
        return %y, %z
      }})",
                       rows, columns);
  };
  EXPECT_THAT(collectives(program(2, 16)), ElementsAre("all_gather x f32[1, 4]"));
  EXPECT_THAT(collectives(program(16, 2)), ElementsAre("all_gather x f32[4, 1]"));
}

TEST(PropagateSharding, RemakesBroadcastsAndIotasInsteadOfMovingThem) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2]
    func @main(%a: f32[5, 5] on @m[x, _], %b: f32[5, 5] on @m[_, x], %s: f32[]) {
      %i = iota(dtype=f32, shape=[5, 5], dim=0)
      %r = broadcast(%s, shape=[5, 5], dims=[])
      %p = add(%a, %i)  %q = add(%b, %i)  %u = add(%p, %r)  %v = add(%q, %r)
      return %u, %v
    })"),
              IsEmpty());
}

TEST(PropagateSharding, ScattersASumThatIsWantedSplit) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=4]
    func @main(%a: f32[8, 32] on @m[_, x], %w: f32[32, 8] on @m[x, _]) -> (f32[8, 8] on @m[x, _]) {
      %y = matmul(%a, %w)
      return %y
    })"),
              ElementsAre("reduce_scatter x f32[8, 8]"));
}

TEST(PropagateSharding, LeavesASumPendingOnlyOnRequest) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2]
    func @main(%a: f32[2, 8] on @m[_, x], %w: f32[8, 2]) -> (f32[2, 2] on @m[_, _] partial(sum: x)) {
      %y = matmul(%a, %w)
      return %y
    })"),
              IsEmpty());
}

TEST(PropagateSharding, DividesAnAxisAmongTheDimensionsOfAReshape) {
  const Module module = checked(R"(mesh @m = [x=4]
    func @main(%a: f32[16] on @m[x]) { %r = reshape(%a, shape=[2, 8]) return %r })");
  EXPECT_THAT(layouts(module.entry().global->results), ElementsAre("@m[x:(1)2, x:(2)2]"));
  EXPECT_THAT(collectives_of(module), IsEmpty());
}

TEST(PropagateSharding, UsesWhatASymbolIsAMultipleOf) {
  const auto program = [](const std::string& symbol) {
    return "mesh @m = [x=2] symbol n " + symbol + R"(
      func @main(%a: f32[n, 3] on @m[x, _]) { %r = reshape(%a, shape=[3 * n]) return %r })";
  };
  EXPECT_THAT(collectives(program("(multiple=2, typical=6)")), IsEmpty());
  EXPECT_THAT(collectives(program("(typical=7)")), ElementsAre(HasSubstr("all_gather")));
}

TEST(PropagateSharding, KeepsCodeThatIsWrittenPerDevice) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2]
    func @main(%a: f32[4]) {
      %s = annotate_sharding(%a) : f32[4] on @m[x]
      %p = local(%s) : f32[] on @m[] partial(sum: x) {
        (%v: f32[2])
        %t = reduce_sum(%v, dims=[0])
        return %t
      }
      %e = neg(%p)
      return %e
    })"),
              ElementsAre("all_reduce x f32[]"));
}

TEST(LocalView, MasksThePaddingOfEachKindOfReduction) {
  for (const char* reducer : {"sum", "product", "max", "min"}) {
    for (const char* dtype : {"f32", "i32", "bool"}) {
      EXPECT_THAT(collectives(fmt::format(R"(mesh @m = [x=4]
        func @main(%a: {}[9, 2] on @m[x, _]) {{ %r = reduce_{}(%a, dims=[0]) return %r }})",
                                          dtype, reducer)),
                  ElementsAre(HasSubstr("all_reduce")));
    }
  }
}

TEST(LocalView, AnUnevenContractionIsStillADot) {
  const Module module = checked(R"(mesh @m = [x=4] symbol k (typical=5)
    func @main(%a: f32[2, k] on @m[_, x], %w: f32[k, 2]) { %y = matmul(%a, %w) return %y })");
  EXPECT_THAT(ops_of(module), ElementsAre("call_tir", "call_tir", "dot", "ccl.allreduce"));
}

TEST(LocalView, ShardsAKernelWithNoRule) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2, y=2]
    kernel @causal(a: f32[5, 7], t: f32[14]) -> (out: f32[5]) {
      block out[%i < 5] = max(%k < 7) (%k <= %i ? a[%i, %k] + t[2 * %k + 1] : -inf)
    }
    func @main(%a: f32[5, 7] on @m[x, y], %t: f32[14]) {
      %r = call_tir(%a, %t, kernel=@causal)
      return %r
    })"),
              ElementsAre("all_reduce y f32[3]"));
}

TEST(LocalView, LooksUpAnUnevenTableWhereItLies) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2, y=4]
    func @main(%table: f32[9, 4] on @m[y, _], %ids: i32[3] on @m[x]) {
      %rows = take(%table, %ids)
      return %rows
    })"),
              ElementsAre("all_reduce y f32[2, 4]"));
}

TEST(LocalView, LooksUpASliceOfSymbolicLength) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2] symbol n (max=30, typical=3)
    func @main(%table: f32[32, 4] on @m[x, _], %ids: i32[n]) {
      %rows = slice(%table, start=[2, 0], shape=[n, 4])
      return %rows
    })"),
              ElementsAre("all_reduce x f32[n, 4]"));
}

TEST(LocalView, NeverIndexesByPadding) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2]
    kernel @rows(table: f32[14], ids: i32[3]) -> (out: f32[3]) {
      block out[%i < 3] = { let %row = i64(ids[%i] == -1 ? 99 : 0); table[%row] }
    }
    func @main(%table: f32[14], %ids: i32[3] on @m[x]) {
      %r = call_tir(%table, %ids, kernel=@rows)
      return %r
    })"),
              IsEmpty());
}

TEST(LocalView, UpdatesACacheInPlace) {
  for (const char* layout : {"x, _", "_, x"}) {
    const Module module = checked(fmt::format(R"(mesh @m = [x=2]
      func @main(donate %cache: f32[3, 9] on @m[{}], %new: f32[3, 2], %zero: i32[], %at: i32[]) {{
        %r = dynamic_update_slice(%cache, %new, %zero, %at)
        return %r
      }})",
                                              layout));
    EXPECT_THAT(collectives_of(module), IsEmpty());
    EXPECT_TRUE(module.entry().params[0].donated);
    EXPECT_TRUE(tir::as_window_update(*last_kernel(module)));
  }
}

TEST(LocalView, SlicesOfOneValueShareTheirPermutes) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=4]
    func @main(%qkv: f32[2, 48] on @m[_, x]) {
      %q = slice(%qkv, start=[0, 0], shape=[2, 16])
      %k = slice(%qkv, start=[0, 16], shape=[2, 16])
      %v = slice(%qkv, start=[0, 32], shape=[2, 16])
      return %q, %k, %v
    })"),
              ElementsAre("collective_permute x f32[2, 4]", "collective_permute x f32[2, 4]"));
}

TEST(LocalView, SlicesAWholeDimensionWithoutTraffic) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2]
    func @main(%a: f32[12] on @m[_]) -> (f32[5] on @m[x]) {
      %s = slice(%a, start=[7], shape=[5])
      return %s
    })"),
              IsEmpty());
}

TEST(LocalView, RefusesLayoutsThatDoNotFit) {
  const Module module = parse(R"(mesh @m = [x=2] after PropagateSharding
    func @main(%a: f32[4] on @m[x]) {
      %r = reduce_sum(%a, dims=[0]) : f32[] on @m[]
      return %r
    })");
  EXPECT_THAT([&] { after(module, kStages); },
              ThrowsMessage<Error>(testing::ContainsRegex("^test.loom:3:.*must be on.*partial")));
}

Names moves(const std::string& shape, const std::string& from, const std::string& to) {
  return collectives(fmt::format(R"(mesh @m = [x=2, y=2]
    func @main(%a: f32[{0}] on @m{1}) {{ %b = redistribute(%a) : f32[{0}] on @m{2} return %b }})",
                                 shape, from, to));
}

TEST(LegalizeRedistribute, ChoosesTheCheapSteps) {
  EXPECT_THAT(moves("4, 4", "[_, _]", "[x, y]"), IsEmpty());
  EXPECT_THAT(moves("4, 4", "[(x, y), _]", "[_, _]"), ElementsAre("all_gather x, y f32[1, 4]"));
  EXPECT_THAT(moves("4, 4", "[x, _]", "[_, x]"), ElementsAre("all_to_all x f32[4, 2]"));
  EXPECT_THAT(moves("4, 4", "[x, _]", "[_, y]"), ElementsAre("all_gather x f32[2, 2]"));
  EXPECT_THAT(moves("4, 4", "[x, _] partial(max: y)", "[_, y]"),
              ElementsAre("reduce_scatter y f32[4, 2]", "all_gather x f32[2, 2]"));
}

TEST(LegalizeRedistribute, RepacksUnevenLayoutsThatDoNotNest) {
  EXPECT_THAT(moves("11", "[(x, y)]", "[x]"), ElementsAre("all_gather y f32[3]"));
  EXPECT_THAT(moves("10", "[(x, y)]", "[x]"),
              ElementsAre("all_gather y f32[3]", "collective_permute x f32[1]"));
}

TEST(LowerDistIR, RepacksAfterAWrittenStepThatDoesNotNest) {
  EXPECT_THAT(collectives(R"(mesh @m = [x=2, y=2]
    func @main(%a: f32[10] on @m[(x, y)]) { %b = ccl.allgather(%a, over=@m[y], dim=0) return %b })"),
              ElementsAre("all_gather y f32[3]", "collective_permute x f32[1]"));
}

TEST(Sharding, ATransformerWithAnnotatedWeightsMovesNoWeight) {
  const Module module = checked(R"(mesh @m = [model=2] symbol n (max=8, typical=3)
    func @main(%ids: i32[n], %at: i32[], %wte: f32[13, 8] on @m[model, _], %gain: f32[8], %bias: f32[8],
               %wqkv: f32[8, 24] on @m[_, model], %wo: f32[8, 8] on @m[model, _],
               donate %keys: f32[8, 2, 4], donate %values: f32[8, 2, 4]) {
      %zero = constant(value=i32(0))
      %x = take(%wte, %ids)
      %h = layer_norm(%x, %gain, %bias)
      %qkv = matmul(%h, %wqkv)
      %q = slice(%qkv, start=[0, 0], shape=[n, 8])
      %k = slice(%qkv, start=[0, 8], shape=[n, 8])
      %v = slice(%qkv, start=[0, 16], shape=[n, 8])
      %qh = reshape(%q, shape=[n, 2, 4])
      %kh = reshape(%k, shape=[n, 2, 4])
      %vh = reshape(%v, shape=[n, 2, 4])
      %ks = dynamic_update_slice(%keys, %kh, %at, %zero, %zero)
      %vs = dynamic_update_slice(%values, %vh, %at, %zero, %zero)
      %scores = dot(%qh, %ks, spec="ihd,jhd->hij")
      %p = softmax(%scores)
      %mixed = dot(%p, %vs, spec="hij,jhd->ihd")
      %flat = reshape(%mixed, shape=[n, 8])
      %o = matmul(%flat, %wo)
      %y = add(%x, %o)
      %logits = dot(%y, %wte, spec="id,vd->iv")
      return %logits, %ks, %vs
    })");
  EXPECT_THAT(collectives_of(module),
              ElementsAre("all_reduce model f32[n, 8]", "collective_permute model f32[n, 4]",
                          "all_reduce model f32[n, 8]"));
  EXPECT_THAT(layouts(module.entry().global->results),
              ElementsAre("@m[_, model]", "@m[_, model, _]", "@m[_, model, _]"));
}

}  // namespace
}  // namespace meshloom::sharding_test
