#include "relax_like/stablehlo/replica_groups.h"

#include <algorithm>
#include <set>

#include "core/literal.h"
#include "relax_like/rank_groups.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

// `#stablehlo.channel_handle<handle = 1, type = 1>`
bool has_channel(const Conversion& c) {
  return c.has("channel_handle") && c.lexer.read_at(c.attribute("channel_handle"), [&] {
    c.lexer.expect("#");
    c.lexer.expect(Token::Kind::Word, "a channel handle");
    for (const char* text : {"<", "handle", "="}) c.lexer.expect(text);
    return parse_integer(c.lexer) > 0;
  });
}

// `dense<[[0, 1], [2, -1]]> : tensor<2x2xi64>`, without the -1 that pad short rows.
std::vector<Extents> read_rows(const Conversion& c, std::string_view name) {
  const Token& start = c.attribute(name);
  if (start.text != "dense")
    fail("{} that are not listed in a dense table are not supported", name);
  const std::vector<Type> types = c.lexer.read_at(c.lexer.after(start), [&] {
    c.lexer.skip_group();
    c.lexer.expect(":");
    return parse_leaves(c.lexer);
  });
  if (types.size() != 1 || types[0].rank() != 2 || types[0].dtype != DType::I64 ||
      has_unknown_size(types[0])) {
    fail("expected {} to be a matrix of i64, found ({})", name, join(types));
  }
  const Tensor table = c.lexer.read_at(start, [&] { return parse_dense(c.lexer, types[0]); });
  const Extents shape = evaluate(types[0].shape, {});
  if (table.size() < element_count(shape) && element_count(shape) > 2) {
    fail("{} name one device throughout", name);
  }
  std::vector<Extents> rows;
  for (int64_t i = 0; i < element_count(shape); ++i) {
    if (i % shape[1] == 0) rows.emplace_back();
    const int64_t id = table.at(i % table.size()).to_int();
    if (id != -1) rows.back().push_back(id);
  }
  return rows;
}

std::vector<Extents> as_ranks(std::vector<Extents> rows, const Mesh& mesh) {
  for (Extents& row : rows) {
    const std::optional<Extents> ranks = ranks_of(mesh, row);
    if (!ranks) fail("[{}] are not all devices of @{}", join(row), mesh.name);
    row = *ranks;
  }
  return rows;
}

void expect_first_replica(const std::vector<Extents>& rows, size_t width) {
  if (rows.empty() || rows == std::vector(1, Extents(width, 0))) return;
  fail("it names replicas other than 0, but the devices of a mesh are partitions of one replica");
}

using PairSet = std::set<std::pair<int64_t, int64_t>>;

// Whether the same pairs recur at each position along `axis`.
bool repeats_along(const PairSet& pairs, const Axis& axis) {
  const auto position = [&](int64_t rank) { return rank / axis.stride % axis.size; };
  return std::ranges::all_of(pairs, [&](const auto& pair) {
    const auto& [source, target] = pair;
    const int64_t step = ((position(source) + 1) % axis.size - position(source)) * axis.stride;
    return position(source) == position(target) && pairs.contains({source + step, target + step});
  });
}

}  // namespace

std::vector<Extents> read_groups(const Conversion& c, const Mesh& mesh, bool has_global_ids) {
  const std::vector<Extents> rows = read_rows(c, "replica_groups");
  const bool are_global = has_global_ids && c.has("use_global_device_ids");
  Extents everyone = device_ids_of(mesh);
  std::ranges::sort(everyone);
  if (!has_channel(c)) {
    if (are_global) fail("use_global_device_ids needs a channel above 0");
    expect_first_replica(rows, 1);
    std::vector<Extents> alone;
    for (int64_t rank = 0; rank < mesh.devices(); ++rank) alone.push_back({rank});
    return alone;
  }
  const bool are_replicas = has_global_ids && !are_global;
  if (are_replicas) expect_first_replica(rows, 1);
  return as_ranks(are_replicas || rows.empty() ? std::vector(1, everyone) : rows, mesh);
}

Pairs read_pairs(const Conversion& c, const Mesh& mesh) {
  const std::vector<Extents> rows = read_rows(c, "source_target_pairs");
  if (!has_channel(c)) {
    expect_first_replica(rows, 2);
    return {{}, Extents(rows.size(), 0), Extents(rows.size(), 0)};
  }
  PairSet pairs;
  std::set<int64_t> sources;
  std::set<int64_t> targets;
  for (const Extents& row : as_ranks(rows, mesh)) {
    if (row.size() != 2 || !sources.insert(row[0]).second || !targets.insert(row[1]).second) {
      fail("expected pairs of devices in which no source and no target repeats");
    }
    pairs.emplace(row[0], row[1]);
  }
  Pairs found{axes_of(mesh)};
  std::erase_if(found.axes, [&](const Axis& axis) { return repeats_along(pairs, axis); });
  const runtime::DeviceAxes along = device_axes(found.axes);
  PairSet seen;
  for (const auto& [source, target] : pairs) {
    const std::pair pair(runtime::coordinate(along, source), runtime::coordinate(along, target));
    if (!seen.insert(pair).second) continue;
    found.sources.push_back(pair.first);
    found.targets.push_back(pair.second);
  }
  return found;
}

}  // namespace meshloom::stablehlo
