#include "relax_like/ops/fold.h"

#include <algorithm>
#include <set>

#include "relax_like/ops/compose.h"
#include "relax_like/ops/reduce.h"
#include "relax_like/ops/structural.h"

namespace meshloom {
namespace {

constexpr size_t kLongestFormula = 200;

// `op(args)`, spelled alike whichever way round the arguments of a symmetric op stand.
std::string formula(std::string op, std::vector<std::string> args) {
  static const std::set<std::string> kSymmetric = {"add", "mul", "max", "min",
                                                   "and", "or",  "eq",  "ne"};
  if (op == "lt") {
    op = "gt";
    std::ranges::reverse(args);
  }
  if (kSymmetric.contains(op)) std::ranges::sort(args);
  const std::string text = fmt::format("{}({})", op, join(args));
  return text.size() > kLongestFormula ? "?" : text;
}

// The dataflow of a body: the formula of each result in the parameters.
class Dataflow {
 public:
  explicit Dataflow(const Function& body) : body_(body), formulas_(body.values.size(), "?") {
    for (const Param& param : body.params) formulas_[param.value] = std::to_string(param.value);
    for (const Node& node : body.nodes) {
      if (!node.op->elementwise || !node.attrs.empty()) continue;
      std::vector<std::string> args;
      for (const Value operand : node.operands) args.push_back(formulas_[operand]);
      formulas_[node.results[0]] = formula(node.op->name, args);
    }
  }

  std::string total(size_t i) const { return formulas_[body_.params[i].value]; }
  std::string element(size_t i) const { return total(body_.results.size() + i); }
  std::string result(size_t i) const { return formulas_[body_.results[i]]; }
  DType dtype(size_t i) const { return body_.type_of(body_.results[i]).dtype; }

 private:
  const Function& body_;
  std::vector<std::string> formulas_;
};

const char* beats(Reducer reducer) { return reducer == Reducer::Max ? "gt" : "lt"; }

// Whether the body keeps the extreme of component `v`, or the first NaN, and in the other component
// the least index that goes with it.
bool keeps_extreme(const Dataflow& body, size_t v, Reducer reducer) {
  const size_t i = 1 - v;
  const auto keeps_when = [&](const std::string& wins) {
    const std::string ties = formula("and", {formula("eq", {body.total(v), body.element(v)}),
                                             formula("lt", {body.total(i), body.element(i)})});
    return body.result(v) == formula("select", {wins, body.total(v), body.element(v)}) &&
           body.result(i) ==
               formula("select", {formula("or", {wins, ties}), body.total(i), body.element(i)});
  };
  const std::string better = formula(beats(reducer), {body.total(v), body.element(v)});
  const std::string is_nan = formula("ne", {body.total(v), body.total(v)});
  return is_integer(body.dtype(i)) && (keeps_when(formula("or", {better, is_nan})) ||
                                       (!is_float(body.dtype(v)) && keeps_when(better)));
}

Value reduced(Builder& b, Reducer reducer, Value x, const Extents& dims) {
  return b.op(fmt::format("reduce_{}", name_of(reducer)), {x}, {{"dims", to_shape(dims)}});
}

// Undoes the dropping of `dims` from `shape`.
Value spread(Builder& b, Value x, const Shape& shape, const Extents& dims) {
  return b.op("broadcast", {x}, {{"shape", shape}, {"dims", to_shape(other_dims(shape, dims))}});
}

Value least_where(Builder& b, Value mask, Value indices, const Extents& dims) {
  const Value none = b.constant(Tensor::filled(Scalar::highest(b.type_of(indices).dtype)));
  return reduced(b, Reducer::Min, b.op("select", {mask, indices, none}), dims);
}

Value positions(Builder& b, DType dtype, const Shape& shape, int64_t dim) {
  return b.op("iota", {}, {{"dtype", dtype}, {"shape", shape}, {"dim", SymInt(dim)}});
}

// `mask` with only its first set element, in each slice that is reduced.
Value first_of(Builder& b, Value mask, const Extents& dims) {
  const Shape shape = b.type_of(mask).shape;
  for (const int64_t dim : std::set(dims.begin(), dims.end())) {
    const Value position = positions(b, DType::I64, shape, dim);
    const Value first = spread(b, least_where(b, mask, position, dims), shape, dims);
    mask = b.op("and", {mask, b.op("eq", {position, first})});
  }
  return mask;
}

bool counts_along(const Builder& b, Value indices, const Extents& dims) {
  const Node* node = b.producer(indices);
  return node != nullptr && node->op->name == "iota" &&
         Shape{std::get<SymInt>(node->attrs.at("dim"))} == to_shape(dims);
}

struct Extreme {
  Value value;
  Value index;
};

Extreme find_extreme(Builder& b, Reducer reducer, Value x, Value indices, const Extents& dims) {
  const Type type = b.type_of(x);
  const Value extreme = reduced(b, reducer, x, dims);
  Value hit = b.op("eq", {x, spread(b, extreme, type.shape, dims)});
  if (is_float(type.dtype)) {
    const Value nan = b.op("ne", {x, x});
    hit = b.op("or", {hit, counts_along(b, indices, dims) ? nan : first_of(b, nan, dims)});
  }
  return {extreme, least_where(b, hit, indices, dims)};
}

Extreme better_of(Builder& b, Reducer reducer, const Extreme& x, const Extreme& y) {
  const Value wins =
      b.op("or", {b.op(beats(reducer), {x.value, y.value}), b.op("ne", {x.value, x.value})});
  const Value ties = b.op("and", {b.op("eq", {x.value, y.value}), b.op("lt", {x.index, y.index})});
  return {b.op("select", {wins, x.value, y.value}),
          b.op("select", {b.op("or", {wins, ties}), x.index, y.index})};
}

std::optional<Operands> as_extreme(Builder& b, const Operands& operands, const Extents& dims,
                                   const Function& body) {
  if (body.results.size() != 2) return std::nullopt;
  const Dataflow dataflow(body);
  for (const size_t v : {0, 1}) {
    for (const Reducer reducer : {Reducer::Max, Reducer::Min}) {
      if (!keeps_extreme(dataflow, v, reducer)) continue;
      const Extreme found = find_extreme(b, reducer, operands[v], operands[1 - v], dims);
      const auto [value, index] = better_of(b, reducer, {operands[2 + v], operands[3 - v]}, found);
      return v == 0 ? Operands{value, index} : Operands{index, value};
    }
  }
  return std::nullopt;
}

Value reduced_from(Builder& b, Reducer reducer, Value x, Value init, const Extents& dims) {
  const DType dtype = b.type_of(x).dtype;
  const Value total = reduced(b, reducer, x, dims);
  const Node* node = b.producer(init);
  if (node != nullptr && node->op == &kConstant &&
      std::get<Tensor>(node->attrs.at("value")) == Tensor::filled(identity_of(reducer, dtype))) {
    return total;
  }
  return b.op(tir::info_of(tir::combiner_of(reducer, dtype)).name, {total, init});
}

OpDef position_op(Reducer reducer, std::string_view extreme) {
  return {
      .name = fmt::format("arg{}", name_of(reducer)),
      .summary = fmt::format("The i32 index of the first {} element or NaN along `dim` (the last).",
                             extreme),
      .arity = 1,
      .attrs = {{"dim", AttrKind::Int, true}},
      .expand =
          [reducer](Builder& b, const Operands& operands, const OpCall& call) {
            const int64_t dim = dimension_or_last(call);
            const Value indices = positions(b, DType::I32, call.operands[0].shape, dim);
            return find_extreme(b, reducer, operands[0], indices, {dim}).index;
          },
  };
}

const OpDef kArgmax = position_op(Reducer::Max, "largest");
const OpDef kArgmin = position_op(Reducer::Min, "smallest");
const RegisterOps kRegister{&kArgmax, &kArgmin};

}  // namespace

std::optional<Reducer> plain_reducer(const Function& body, size_t i) {
  if (body.params.size() < 2 * body.results.size()) return std::nullopt;
  const Dataflow dataflow(body);
  const bool on_bools = dataflow.dtype(i) == DType::Bool;
  for (const Reducer reducer : {Reducer::Max, Reducer::Min, Reducer::Sum, Reducer::Product}) {
    const auto is = [&](std::string_view op) {
      return dataflow.result(i) ==
             formula(std::string(op), {dataflow.total(i), dataflow.element(i)});
    };
    if (is(tir::info_of(tir::combiner_of(reducer, dataflow.dtype(i))).name) ||
        (on_bools && is(name_of(reducer)))) {
      return reducer;
    }
  }
  return std::nullopt;
}

Operands promoted(Builder& builder, Operands operands, size_t first, size_t count,
                  const Function& body) {
  for (size_t i = 0; i < std::min(count, body.params.size()) && first + i < operands.size(); ++i) {
    operands[first + i] =
        converted(builder, operands[first + i], body.type_of(body.params[i].value).dtype);
  }
  return operands;
}

Operands reduce_by(Builder& builder, Operands operands, const Extents& dims,
                   const FunctionPtr& body) {
  const size_t count = body->results.size();
  operands = promoted(builder, operands, 0, 2 * count, *body);
  const Attrs attrs{{"dims", to_shape(dims)}};
  const std::vector regions{body};
  const OpCall call{kReduce, builder.function().types_of(operands), attrs, regions, {}};
  infer_types(call);
  const Extents own = call.dimensions("dims", call.operands[0].rank());
  if (std::optional<Operands> results = as_extreme(builder, operands, own, *body)) return *results;

  Operands results;
  Operands in_order;
  for (size_t i = 0; i < count; ++i) {
    if (const std::optional<Reducer> reducer = plain_reducer(*body, i)) {
      results.push_back(reduced_from(builder, *reducer, operands[i], operands[count + i], own));
      continue;
    }
    if (in_order.empty()) in_order = builder.add(kReduce, operands, attrs, {}, regions);
    results.push_back(in_order[i]);
  }
  return results;
}

}  // namespace meshloom
