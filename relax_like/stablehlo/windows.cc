// Ops that pad a tensor or slide windows over it.
#include <algorithm>
#include <array>

#include "relax_like/ops/einsum.h"
#include "relax_like/ops/pooling.h"
#include "relax_like/stablehlo/scope.h"

namespace meshloom::stablehlo {
namespace {

Value pad(const Conversion& c) {
  const Shape low = c.sizes("edge_padding_low");
  const Shape interior = c.sizes("interior_padding");
  Attrs attrs{{"low", low}, {"high", c.sizes("edge_padding_high")}};
  if (interior != Shape(low.size(), 0)) attrs["interior"] = interior;
  return c.add("pad", std::move(attrs));
}

Value reverse(const Conversion& c) { return c.add("reverse", {{"dims", c.sizes("dimensions")}}); }

// `pairs` holds the low and the high padding of each window in turn.
void set_padding(Windows& windows, const Shape& pairs) {
  if (pairs.size() != 2 * windows.size()) {
    fail("expected {} pairs in padding, got [{}]", windows.size(), join(pairs));
  }
  for (size_t d = 0; d < windows.size(); ++d) {
    windows[d].low = pairs[2 * d];
    windows[d].high = pairs[2 * d + 1];
  }
}

// From the attributes of any op of this file.
Windows windows_of(const Conversion& c, size_t count) {
  Windows windows(count);
  for (const auto& [name, field] : {std::pair{"window_dimensions", &Window::size},
                                    {"window_strides", &Window::stride},
                                    {"window_dilations", &Window::dilation},
                                    {"rhs_dilation", &Window::dilation},
                                    {"base_dilations", &Window::base_dilation},
                                    {"lhs_dilation", &Window::base_dilation}}) {
    if (c.has(name)) set_each(windows, field, c.sizes(name), name);
  }
  if (c.has("padding")) set_padding(windows, c.sizes("padding"));
  return windows;
}

constexpr std::string_view kSpatialLetters = "HWDABEFGJKLM";

// The letters of one of a convolution's three tensors. `roles` names its other two dimensions.
std::string layout_of(const Conversion& c, const std::string& tensor,
                      const std::array<std::pair<const char*, char>, 2>& roles) {
  Extents dims = c.field(tensor + "_spatial_dimensions");
  if (dims.size() > kSpatialLetters.size()) {
    c.refuse(fmt::format("a window of over {} dimensions", kSpatialLetters.size()));
  }
  std::string letters(kSpatialLetters.substr(0, dims.size()));
  for (const auto& [role, letter] : roles) {
    const std::string name = fmt::format("{}_{}_dimension", tensor, role);
    dims.push_back(c.has(name) ? c.integer(name) : 0);
    letters += letter;
  }
  std::string layout;
  for (int64_t d = 0; d < std::ssize(dims); ++d) {
    const auto found = std::ranges::find(dims, d);
    if (found == dims.end()) {
      fail("expected each dimension of the {} once, found [{}]", tensor, join(dims));
    }
    layout += letters[found - dims.begin()];
  }
  return layout;
}

// Reversing the windows is reversing the kernel.
Value reversed_kernel(const Conversion& c) {
  const Extents flags = c.field("window_reversal");
  const Extents spatial = c.field("kernel_spatial_dimensions");
  if (!flags.empty() && flags.size() != spatial.size()) {
    fail("expected {} entries in window_reversal, got [{}]", spatial.size(), join(flags));
  }
  Shape dims;
  for (size_t s = 0; s < flags.size(); ++s) {
    if (flags[s] != 0) dims.emplace_back(spatial[s]);
  }
  return dims.empty() ? c.operands[1] : c.builder.op("reverse", {c.operands[1]}, {{"dims", dims}});
}

Value convolution(const Conversion& c) {
  const Einsum layout{layout_of(c, "input", {{{"batch", 'N'}, {"feature", 'C'}}}),
                      layout_of(c, "kernel", {{{"input_feature", 'I'}, {"output_feature", 'O'}}}),
                      layout_of(c, "output", {{{"batch", 'N'}, {"feature", 'C'}}})};
  Windows numbered = windows_of(c, layout.lhs.size() - 2);
  if (c.operands.size() > 2) set_padding(numbered, c.known(2));
  Windows windows;  // in the order of the operand's dimensions
  for (const char letter : layout.lhs) {
    if (letter != 'N' && letter != 'C') windows.push_back(numbered[kSpatialLetters.find(letter)]);
  }
  Attrs attrs = attrs_of(windows);
  attrs["layout"] = layout.str();
  attrs["feature_groups"] = SymInt(c.integer("feature_group_count"));
  attrs["batch_groups"] = SymInt(c.integer("batch_group_count"));
  const DType dtype = c.results[0].dtype;
  const DType summed = dtype == DType::Bool ? DType::I64 : dtype;
  if (c.operand_type(0).dtype != summed || c.operand_type(1).dtype != summed) {
    attrs["dtype"] = summed;
  }
  const Value sums =
      c.builder.op("convolution", {c.operands[0], reversed_kernel(c)}, std::move(attrs));
  return converted(c.builder, sums, dtype);
}

// The op's regions, and its operands followed by what those capture.
std::pair<std::vector<FunctionPtr>, Operands> regions_of(const Conversion& c, size_t count) {
  Regions regions = c.regions();
  if (regions.functions.size() != count) {
    fail("{}: expected {} regions, found {}", c.op.name, count, regions.functions.size());
  }
  regions.captures.insert(regions.captures.begin(), c.operands.begin(), c.operands.end());
  return {regions.functions, regions.captures};
}

Windows pooling_windows(const Conversion& c) {
  if (c.operands.empty()) fail("{}: expected operands, found none", c.op.name);
  return windows_of(c, c.operand_type(0).rank());
}

std::vector<Value> reduce_window(const Conversion& c) {
  const auto [bodies, operands] = regions_of(c, 1);
  return reduce_windows(c.builder, operands, pooling_windows(c), bodies[0]);
}

Value select_and_scatter(const Conversion& c) {
  auto [bodies, operands] = regions_of(c, 2);
  const Windows windows = pooling_windows(c);
  Shape counts = c.operand_type(0).shape;
  for (size_t d = 0; d < counts.size(); ++d) {
    if (windows[d].dilation != 1 || windows[d].base_dilation != 1) c.refuse("a dilation");
    counts[d] = windows[d].count(counts[d]);
  }
  if (c.operand_type(1).rank() == counts.size()) {
    operands[1] = c.scope.respelled(operands[1], counts);
  }
  return meshloom::select_and_scatter(c.builder, operands, windows, bodies[0], bodies[1]);
}

const RegisterConverters kRegister{
    {"stablehlo.convolution", 2, convolution},
    {"stablehlo.dynamic_conv", 3, convolution},
    {"stablehlo.pad", 2, pad},
    {"stablehlo.reduce_window", kVariadic, reduce_window, kVariadic},
    {"stablehlo.reverse", 1, reverse},
    {"stablehlo.select_and_scatter", 3, select_and_scatter},
};

}  // namespace
}  // namespace meshloom::stablehlo
