#include "tir/ffi.h"

#include <algorithm>

#include "core/ffi_convert.h"
#include "core/ffi_registry.h"
#include "core/identifier.h"
#include "tir/compute/definition.h"
#include "tir/standalone.h"
#include "tir/text/parser.h"
#include "tir/text/printer.h"
#include "tir/verifier.h"

namespace meshloom::ffi {

// A term that crosses as an object, unlike a number or a dimension.
struct TermHandle : tir::Term {};

template <>
inline constexpr const char* kTypeName<TermHandle> = "Expr";
template <>
inline constexpr const char* kTypeName<tir::DefinitionPtr> = "Definition";

template <>
struct Convert<tir::Term> {
  static tir::Term from(const Value& value) {
    if (const auto* real = value.get_if<double>()) return {*real};
    if (const auto* integer = value.get_if<int64_t>()) return {SymInt(*integer)};
    if (const auto* dim = value.get_if<SymInt>()) return {*dim};
    return held<TermHandle>(value, "a number, Dim or Expr");
  }
};

}  // namespace meshloom::ffi

namespace meshloom::tir {
namespace {

using ffi::Value;

// Kernels

Value wrap(Kernel kernel) {
  return Value::object(std::make_shared<const Kernel>(std::move(kernel)));
}

Value parse_text(const std::string& text, const std::string& file) {
  Kernel kernel = parse_kernel(text, file);
  verify(kernel, symbols_of(kernel));
  return wrap(std::move(kernel));
}

Value print_text(const KernelPtr& kernel) { return print(*kernel); }
Value are_equal(const KernelPtr& a, const KernelPtr& b) { return *a == *b; }

Value describe(const Buffer& buffer) {
  ffi::List shape(buffer.shape.size());
  std::ranges::transform(buffer.shape, shape.begin(), ffi::wrap_dim);
  return ffi::List{without_numbers(buffer.name), std::string(name_of(buffer.dtype)), shape};
}

Value signature(const KernelPtr& kernel) {
  ffi::List inputs;
  ffi::List outputs;
  for (const Buffer& buffer : kernel->inputs) inputs.push_back(describe(buffer));
  for (const Buffer& buffer : kernel->outputs) outputs.push_back(describe(buffer));
  return ffi::List{kernel->name, inputs, outputs};
}

Value run(const KernelPtr& kernel, const std::vector<Tensor>& inputs) {
  ffi::List outputs;
  for (const Tensor& output : run_standalone(*kernel, inputs)) {
    outputs.push_back(Value::object(output));
  }
  return outputs;
}

// Index expressions

Value wrap(Term term) { return Value::object(ffi::TermHandle{std::move(term)}); }

Value new_symbol(const std::string& name) {
  check_identifier(name);
  if (name == kRank) fail("the symbol {} is reserved for the position of a device", name);
  return ffi::wrap_dim(SymInt::symbol(name));
}

Value new_axis(const std::string& name, const Term& extent) {
  const auto* size = std::get_if<SymInt>(&extent.form);
  if (size == nullptr) fail("a size must be made of integers, symbols and axes, unlike {}", extent);
  return wrap(axis(name, *size));
}

Value apply_op(const std::string& op, const std::vector<Term>& operands) {
  return wrap(tir::apply(op, operands));
}

Value cast_term(DType dtype, const Term& term) { return wrap(convert(dtype, term)); }

Value load_element(const DefinitionPtr& tensor, const std::vector<Term>& indices) {
  return wrap(element(tensor, indices));
}

Value reduce_term(const std::string& name, const std::vector<Term>& axes, const Term& body) {
  const std::optional<Reducer> reducer = parse_reducer(name);
  if (!reducer) fail("there is no reduction named {}", name);
  return wrap(reduction(*reducer, axes, body));
}

Value describe_term(const ffi::TermHandle& term) {
  return ffi::List{term.str(), std::string(name_of(term.value().dtype()))};
}

Value new_placeholder(const std::string& name, DType dtype, const Shape& shape) {
  return Value::object(placeholder(name, dtype, shape));
}

Value new_compute(const std::string& name, const std::vector<Term>& axes, const Term& value) {
  return Value::object(compute(name, axes, value));
}

Value describe_tensor(const DefinitionPtr& tensor) { return describe(tensor->buffer); }

Value new_kernel(const Location& where, const std::string& name,
                 const std::vector<DefinitionPtr>& inputs,
                 const std::vector<DefinitionPtr>& outputs) {
  Kernel kernel = make_kernel(name, inputs, outputs);
  kernel.location = where;
  return wrap(std::move(kernel));
}

const ffi::Register kFunctions[] = {
    {"tir.parse", parse_text},
    {"tir.print", print_text},
    {"tir.equal", are_equal},
    {"tir.signature", signature},
    {"tir.run", run},
    {"tir.symbol", new_symbol},
    {"tir.axis", new_axis},
    {"tir.apply", apply_op},
    {"tir.cast", cast_term},
    {"tir.load", load_element},
    {"tir.reduce", reduce_term},
    {"tir.describe_expr", describe_term},
    {"tir.placeholder", new_placeholder},
    {"tir.compute", new_compute},
    {"tir.describe_tensor", describe_tensor},
    {"tir.kernel", new_kernel},
};

}  // namespace
}  // namespace meshloom::tir
