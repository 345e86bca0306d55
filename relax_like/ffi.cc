#include "relax_like/ffi.h"

#include <array>

#include "core/ffi_registry.h"
#include "relax_like/op.h"
#include "relax_like/structural_equal.h"
#include "relax_like/text/parser.h"
#include "relax_like/text/printer.h"

namespace meshloom {
namespace {

ffi::Value parse_text(const std::string& text, const std::string& file) {
  return ffi::Value::object(parse_module(text, file));
}

ffi::Value print_text(const Module& module, bool locations) { return print(module, locations); }

ffi::Value are_equal(const Module& a, const Module& b) { return structural_equal(a, b); }

ffi::Value describe(const AttrSpec& attr) {
  constexpr std::array kKinds = {"int",    "ints",     "float",  "string",  "dtype",
                                 "tensor", "sharding", "kernel", "function"};
  static_assert(kKinds.size() == std::variant_size_v<Attr>);
  return ffi::List{attr.name, kKinds.at(static_cast<size_t>(attr.kind)), attr.optional};
}

ffi::Value list_ops() {
  ffi::List ops;
  for (const OpDef* op : all_ops()) {
    ffi::List attrs;
    for (const AttrSpec& attr : op->attrs) attrs.push_back(describe(attr));
    ops.emplace_back(ffi::List{op->name, op->summary, op->arity, op->elementwise, attrs});
  }
  return ops;
}

const ffi::Register kFunctions[] = {
    {"ir.parse", parse_text},
    {"ir.print", print_text},
    {"ir.structural_equal", are_equal},
    {"ir.list_ops", list_ops},
};

}  // namespace
}  // namespace meshloom
