#include "relax_like/ffi.h"

#include "core/ffi_registry.h"
#include "relax_like/ffi_convert.h"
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

ffi::Value describe(const OpDef& op) {
  ffi::List attrs;
  for (const AttrSpec& attr : op.attrs) {
    attrs.emplace_back(ffi::List{attr.name, name_of(attr.kind), attr.optional});
  }
  return ffi::List{op.name, op.summary, op.arity, op.elementwise, attrs};
}

ffi::Value list_ops() {
  ffi::List ops;
  for (const OpDef* op : all_ops()) ops.push_back(describe(*op));
  return ops;
}

ffi::Value get_op(const std::string& name) {
  const OpDef& op = op_named(name);
  return ffi::List{describe(op), op.regions};
}

const ffi::Register kFunctions[] = {
    {"ir.parse", parse_text},  {"ir.print", print_text}, {"ir.structural_equal", are_equal},
    {"ir.list_ops", list_ops}, {"ir.get_op", get_op},
};

}  // namespace
}  // namespace meshloom
