// A pass in a shared library: it turns x / sqrt(y) into x * rsqrt(y).
//
//   cmake -S examples/plugin -B out -Dmeshloom_DIR="$(meshloom cmake-dir)" && cmake --build out
//   meshloom opt PROGRAM --load out/libuse_rsqrt.so --passes UseRsqrt
#include <meshloom/api.h>

namespace {

using meshloom::api::function;
using meshloom::api::make_function;
using meshloom::api::Value;
using Values = std::vector<Value>;

Value list(const auto&... items) { return Value::list({Value(items)...}); }

// A pattern is a list of terms. Each names its operands by position, and the last is the root.
constexpr int kX = 0;
constexpr int kY = 1;
constexpr int kSqrt = 2;

Value pattern() {
  return list(list("wildcard"), list("wildcard"), list("op", "sqrt", list(kY), list()),
              list("op", "div", list(kX, kSqrt), list()));
}

// Takes a builder, the function, the node that matched, and the value that matched each term.
Value replace(const Values& arguments) {
  const Value& builder = arguments[0];
  const Values matched = arguments[3].items();
  const auto value_of = [&](int term) {
    return function("builder.counterpart")(builder, matched[term]);
  };
  const auto add = [&](const char* op, const Value& operands) {
    const Value results = function("builder.op")(builder, Value(), op, operands, list(), Value());
    return results.items()[0].items()[0];  // the number of the only result
  };
  return list(add("mul", list(value_of(kX), add("rsqrt", list(value_of(kY))))));
}

// Takes a function of the module, the options and the context.
Value use_rsqrt(const Values& arguments) {
  const Value rewritten =
      function("graph.rewrite")(arguments[0], pattern(), make_function(replace));
  return rewritten.kind() == MESHLOOM_NONE ? arguments[0] : rewritten;
}

}  // namespace

MeshloomStatus meshloom_plugin_init() {
  try {
    function("passes.define")("UseRsqrt", "Turns x / sqrt(y) into x * rsqrt(y).", "function",
                              /*options*/ list(), /*needs*/ list(), make_function(use_rsqrt));
    return MESHLOOM_OK;
  } catch (const std::exception& error) {
    return meshloom_fail(error.what());
  }
}
