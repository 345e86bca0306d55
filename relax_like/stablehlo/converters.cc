#include "relax_like/stablehlo/converters.h"

#include <algorithm>
#include <map>

#include "core/literal.h"
#include "relax_like/ops/distributed.h"
#include "relax_like/ops/structural.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

// Of an op with one result.
struct Converter {
  int operands;  // or kVariadic, if the graph op is left to count them
  std::function<Value(const Conversion&)> convert;
};

[[noreturn]] void refuse(const Conversion& c, std::string_view what) {
  fail("{}: {} is not supported", c.op.name, what);
}

Value converted(const Conversion& c, Value value, DType dtype) {
  if (c.builder.type_of(value).dtype == dtype) return value;
  return c.builder.op("convert", {value}, {{"dtype", dtype}});
}

// The op `name` on the same operands. Unlike Builder::op, this never broadcasts them.
Value same_operands(const Conversion& c, std::string_view name, Attrs attrs = {}) {
  return c.builder.add(op_named(name), c.operands, std::move(attrs))[0];
}

Converter elementwise(int operands, const char* name, const char* on_bools = nullptr) {
  return {operands, [=](const Conversion& c) {
            return same_operands(
                c, on_bools != nullptr && c.results[0].dtype == DType::Bool ? on_bools : name);
          }};
}

Value compare(const Conversion& c) {
  static const std::map<std::string_view, std::string_view> kOps = {
      {"EQ", "eq"}, {"NE", "ne"}, {"LT", "lt"}, {"LE", "le"}, {"GT", "gt"}, {"GE", "ge"}};
  if (c.has("compare_type") && c.enumerator("compare_type").text == "TOTALORDER") {
    refuse(c, "the comparison type TOTALORDER");
  }
  const Token direction = c.enumerator("comparison_direction");
  const auto found = kOps.find(direction.text);
  if (found == kOps.end()) {
    fail_at(direction.location, "expected EQ, NE, LT, LE, GT or GE, found {}", direction);
  }
  return same_operands(c, found->second);
}

// The condition of a select and the bounds of a clamp may be scalars.
Value select(const Conversion& c) { return c.builder.op("select", c.operands); }

Value clamp(const Conversion& c) {
  return c.builder.op("min", {c.builder.op("max", {c.operands[1], c.operands[0]}), c.operands[2]});
}

Value square(const Conversion& c) { return c.builder.op("mul", {c.operands[0], c.operands[0]}); }

Value logistic(const Conversion& c) {
  Builder& b = c.builder;
  const Value one = b.scalar(c.results[0].dtype, 1);
  return b.op("div", {one, b.op("add", {one, b.op("exp", {b.op("neg", c.operands)})})});
}

Value is_finite(const Conversion& c) {
  Builder& b = c.builder;
  const Value infinity =
      b.constant(Tensor::filled(Scalar::highest(b.type_of(c.operands[0]).dtype)));
  return b.op("lt", {b.op("abs", c.operands), infinity});
}

Value convert_elements(const Conversion& c) {
  return converted(c, c.operands[0], c.results[0].dtype);
}

Value constant(const Conversion& c) {
  const Type& type = c.results[0];
  const Tensor value =
      c.lexer.read_at(c.attribute("value"), [&] { return parse_dense(c.lexer, type); });
  return c.builder.broadcast_to(c.builder.constant(value), type.shape);
}

Value iota(const Conversion& c) {
  const Type& type = c.results[0];
  return same_operands(
      c, "iota",
      {{"dtype", type.dtype}, {"shape", type.shape}, {"dim", SymInt(c.integer("iota_dimension"))}});
}

Value broadcast_in_dim(const Conversion& c) {
  return same_operands(
      c, "broadcast",
      {{"shape", c.results[0].shape}, {"dims", to_shape(c.integers("broadcast_dimensions"))}});
}

Value transpose(const Conversion& c) {
  return same_operands(c, "transpose", {{"perm", to_shape(c.integers("permutation"))}});
}

Value reshape(const Conversion& c) { return c.builder.reshape(c.operands[0], c.results[0].shape); }

Value concatenate(const Conversion& c) {
  return same_operands(c, "concatenate", {{"dim", SymInt(c.integer("dimension"))}});
}

Value slice(const Conversion& c) {
  const Extents starts = c.integers("start_indices");
  const Extents limits = c.integers("limit_indices");
  const Extents strides = c.integers("strides");
  if (limits.size() != starts.size() || strides.size() != starts.size()) {
    fail("{}: expected as many starts as limits and strides, found [{}], [{}] and [{}]", c.op.name,
         join(starts), join(limits), join(strides));
  }
  Shape shape;
  for (size_t d = 0; d < starts.size(); ++d)
    shape.push_back(ceildiv(SymInt(limits[d]) - starts[d], strides[d]));
  Attrs attrs{{"start", to_shape(starts)}, {"shape", shape}};
  if (strides != Extents(strides.size(), 1)) attrs["stride"] = to_shape(strides);
  return same_operands(c, "slice", std::move(attrs));
}

Value dynamic_slice(const Conversion& c) {
  return same_operands(c, "dynamic_slice", {{"shape", to_shape(c.integers("slice_sizes"))}});
}

Value dynamic_update_slice(const Conversion& c) { return same_operands(c, "dynamic_update_slice"); }

// The graph op takes the sizes of a slice from the result's shape, so the two must agree.
void check_slice_sizes(const Conversion& c) {
  const Extents sizes = c.integers("slice_sizes");
  const Extents offsets = c.field("offset_dims");
  Extents dropped = c.field("collapsed_slice_dims");
  std::ranges::copy(c.field("operand_batching_dims"), std::back_inserter(dropped));
  Shape kept;
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (std::ranges::count(dropped, d) == 0) kept.emplace_back(sizes[d]);
  }
  const Shape& shape = c.results[0].shape;
  const auto has_size = [&](int64_t d, const SymInt& size) {
    return d >= 0 && d < std::ssize(shape) && shape[d] == size;
  };
  if (!std::equal(offsets.begin(), offsets.end(), kept.begin(), kept.end(), has_size)) {
    fail("{}: expected the sizes [{}] in the dimensions [{}] of the result, found {}", c.op.name,
         join(kept), join(offsets), c.results[0]);
  }
}

Value gather(const Conversion& c) {
  check_slice_sizes(c);
  Attrs attrs{{"shape", c.results[0].shape},
              {"offset_dims", to_shape(c.field("offset_dims"))},
              {"collapsed_dims", to_shape(c.field("collapsed_slice_dims"))},
              {"start_dims", to_shape(c.field("start_index_map"))},
              {"index_dim", SymInt(c.has("index_vector_dim") ? c.integer("index_vector_dim") : 0)}};
  if (const Extents batch = c.field("operand_batching_dims"); !batch.empty()) {
    attrs["operand_batch_dims"] = to_shape(batch);
    attrs["index_batch_dims"] = to_shape(c.field("start_indices_batching_dims"));
  }
  return same_operands(c, "gather", std::move(attrs));
}

// Gives the rhs the letters of the lhs on the dimensions that `kind` pairs, and returns those.
std::string pair_dimensions(const Conversion& c, const std::string& kind, const std::string& lhs,
                            std::string& rhs) {
  const Extents left = c.field("lhs_" + kind + "_dimensions");
  const Extents right = c.field("rhs_" + kind + "_dimensions");
  std::string letters;
  for (size_t i = 0; i < std::max(left.size(), right.size()); ++i) {
    // Unsigned, so a negative dimension is out of range too.
    const size_t l = i < left.size() ? left[i] : lhs.size();
    const size_t r = i < right.size() ? right[i] : rhs.size();
    if (l >= lhs.size() || r >= rhs.size() || rhs.find(lhs[l]) != std::string::npos ||
        lhs.find(rhs[r]) != std::string::npos) {
      fail("{}: expected {} dimensions in pairs, each used once, of {} and {}, found [{}] x [{}]",
           c.op.name, kind, c.operand_type(0).plain(), c.operand_type(1).plain(), join(left),
           join(right));
    }
    letters += rhs[r] = lhs[l];
  }
  return letters;
}

// The result has the batch dimensions, then the free ones of the lhs, then those of the rhs.
Value dot_general(const Conversion& c) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const Type a = c.operand_type(0);
  const Type b = c.operand_type(1);
  ensure(a.rank() + b.rank() <= kLetters.size(), "a tensor has at most 26 dimensions");
  const std::string lhs(kLetters.substr(0, a.rank()));
  std::string rhs(kLetters.substr(a.rank(), b.rank()));
  std::string result = pair_dimensions(c, "batching", lhs, rhs);
  const std::string paired = result + pair_dimensions(c, "contracting", lhs, rhs);
  for (const char letter : lhs + rhs) {
    if (paired.find(letter) == std::string::npos) result += letter;
  }
  Attrs attrs{{"spec", lhs + "," + rhs + "->" + result}};
  const DType dtype = c.results[0].dtype;
  if (a.dtype != dtype || b.dtype != dtype) attrs["dtype"] = dtype;
  return same_operands(c, "dot", std::move(attrs));
}

// The name of the op, if all that `region` does is apply it to its two arguments.
std::string_view only_op(const Region& region) {
  if (region.arguments.size() != 2 || region.operations.size() != 2) return "";
  const Operation& op = region.operations[0];
  const Operation& last = region.operations[1];
  const std::array arguments{region.arguments[0].name, region.arguments[1].name};
  const bool plain =
      last.is_return() &&
      std::ranges::is_permutation(op.operands, arguments, {}, &ValueName::key, &ValueName::key) &&
      std::ranges::equal(last.operands, op.results, {}, &ValueName::key, &ValueName::key);
  return plain ? std::string_view(op.name) : "";
}

Reducer reducer_of(const Conversion& c) {
  const std::string_view name = c.op.regions.size() == 1 ? only_op(c.op.regions[0]) : "";
  const bool on_bools = c.results[0].dtype == DType::Bool;
  if (name == "stablehlo.maximum" || (on_bools && name == "stablehlo.or")) return Reducer::Max;
  if (name == "stablehlo.minimum" || (on_bools && name == "stablehlo.and")) return Reducer::Min;
  if (name == "stablehlo.add") return on_bools ? Reducer::Max : Reducer::Sum;
  if (name == "stablehlo.multiply") return on_bools ? Reducer::Min : Reducer::Product;
  refuse(c, "a body other than one add, multiply, maximum or minimum, or and or or on bools,");
}

bool is_constant(const Builder& builder, Value value, Scalar element) {
  const Node* node = builder.producer(value);
  return node != nullptr && node->op == &kConstant &&
         std::get<Tensor>(node->attrs.at("value")) == Tensor::filled(element);
}

Value reduce(const Conversion& c) {
  const Reducer reducer = reducer_of(c);
  const DType dtype = c.results[0].dtype;
  const Value reduced =
      c.builder.op(fmt::format("reduce_{}", name_of(reducer)), {converted(c, c.operands[0], dtype)},
                   {{"dims", to_shape(c.integers("dimensions"))}});
  const Value init = converted(c, c.operands[1], dtype);
  if (is_constant(c.builder, init, identity_of(reducer, dtype))) return reduced;
  return c.builder.op(tir::info_of(tir::combiner_of(reducer, dtype)).name, {reduced, init});
}

Value sharding_constraint(const Conversion& c) {
  return annotate(c.builder, c.operands[0], c.shardy.sharding(c.attribute("sharding")));
}

Value reshard(const Conversion& c) {
  const std::optional<Sharding> sharding = c.shardy.sharding(c.attribute("sharding"));
  if (!sharding) return c.operands[0];
  return c.builder.add(kRedistribute, c.operands, {}, {c.results[0].with(*sharding)})[0];
}

const std::map<std::string_view, Converter>& converters() {
  static const std::map<std::string_view, Converter> kConverters = {
      {"chlo.erf", elementwise(1, "erf")},
      {"chlo.square", {1, square}},
      {"sdy.reshard", {1, reshard}},
      {"sdy.sharding_constraint", {1, sharding_constraint}},
      {"stablehlo.abs", elementwise(1, "abs")},
      {"stablehlo.add", elementwise(2, "add", "or")},
      {"stablehlo.and", elementwise(2, "and")},
      {"stablehlo.broadcast_in_dim", {1, broadcast_in_dim}},
      {"stablehlo.ceil", elementwise(1, "ceil")},
      {"stablehlo.clamp", {3, clamp}},
      {"stablehlo.compare", {2, compare}},
      {"stablehlo.concatenate", {kVariadic, concatenate}},
      {"stablehlo.constant", {0, constant}},
      {"stablehlo.convert", {1, convert_elements}},
      {"stablehlo.cosine", elementwise(1, "cos")},
      {"stablehlo.divide", elementwise(2, "div")},
      {"stablehlo.dot_general", {2, dot_general}},
      {"stablehlo.dynamic_slice", {kVariadic, dynamic_slice}},
      {"stablehlo.dynamic_update_slice", {kVariadic, dynamic_update_slice}},
      {"stablehlo.exponential", elementwise(1, "exp")},
      {"stablehlo.floor", elementwise(1, "floor")},
      {"stablehlo.gather", {2, gather}},
      {"stablehlo.iota", {0, iota}},
      {"stablehlo.is_finite", {1, is_finite}},
      {"stablehlo.log", elementwise(1, "log")},
      {"stablehlo.logistic", {1, logistic}},
      {"stablehlo.maximum", elementwise(2, "max", "or")},
      {"stablehlo.minimum", elementwise(2, "min", "and")},
      {"stablehlo.multiply", elementwise(2, "mul", "and")},
      {"stablehlo.negate", elementwise(1, "neg")},
      {"stablehlo.not", elementwise(1, "not")},
      {"stablehlo.or", elementwise(2, "or")},
      {"stablehlo.power", elementwise(2, "pow")},
      {"stablehlo.reduce", {2, reduce}},
      {"stablehlo.remainder", elementwise(2, "rem")},
      {"stablehlo.reshape", {1, reshape}},
      {"stablehlo.rsqrt", elementwise(1, "rsqrt")},
      {"stablehlo.select", {3, select}},
      {"stablehlo.sine", elementwise(1, "sin")},
      {"stablehlo.slice", {1, slice}},
      {"stablehlo.sqrt", elementwise(1, "sqrt")},
      {"stablehlo.subtract", elementwise(2, "sub")},
      {"stablehlo.tanh", elementwise(1, "tanh")},
      {"stablehlo.transpose", {1, transpose}},
      {"stablehlo.xor", elementwise(2, "xor")},
  };
  return kConverters;
}

}  // namespace

const Token& Conversion::attribute(std::string_view name) const {
  const auto found = op.attributes.find(name);
  if (found == op.attributes.end())
    fail("{}: expected the attribute {}, found none", op.name, name);
  return std::get<Token>(found->second);
}

int64_t Conversion::integer(std::string_view name) const {
  return lexer.read_at(attribute(name), [&] { return parse_integer(lexer); });
}

Extents Conversion::integers(std::string_view name) const {
  if (const auto found = op.attributes.find(name); found != op.attributes.end()) {
    if (const auto* list = std::get_if<Extents>(&found->second)) return *list;
  }
  return lexer.read_at(attribute(name), [&] { return parse_integer_list(lexer); });
}

Token Conversion::enumerator(std::string_view name) const {
  return lexer.read_at(attribute(name), [&] { return parse_enumerator(lexer); });
}

bool is_supported(std::string_view op) { return op == "func.call" || converters().contains(op); }

std::vector<Value> convert(const Conversion& c) {
  if (c.op.name == "func.call") {
    return c.builder.add(kCall, c.operands,
                         {{"callee", c.functions.callee(c.attribute("callee"))}});
  }
  const auto found = converters().find(c.op.name);
  if (found == converters().end()) fail("expected an op of a function's body, found {}", c.op.name);
  const Converter& converter = found->second;
  if (c.results.size() != 1) refuse(c, fmt::format("the form with {} results", c.results.size()));
  if (converter.operands != kVariadic && std::ssize(c.operands) != converter.operands) {
    fail("{}: expected {} operands, found {}", c.op.name, converter.operands, c.operands.size());
  }
  return {converter.convert(c)};
}

Value annotate(Builder& builder, Value value, const std::optional<Sharding>& sharding) {
  if (!sharding) return value;
  return builder.add(kAnnotateSharding, {value}, {}, {builder.type_of(value).with(*sharding)})[0];
}

}  // namespace meshloom::stablehlo
