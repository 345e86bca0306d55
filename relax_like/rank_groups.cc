#include "relax_like/rank_groups.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace meshloom {
namespace {

// The ranks 0, stride, ..., (size - 1) * stride, as parts of the mesh's axes.
std::optional<Axes> axes_of_run(const Mesh& mesh, int64_t stride, int64_t size) {
  Axes axes;
  for (const Axis& whole : axes_of(mesh)) {
    const int64_t top = whole.stride * whole.size;
    const int64_t low = std::max(stride, whole.stride);
    const int64_t high = std::min(stride * size, top);
    if (low >= high) continue;
    if (low % whole.stride != 0 || high % low != 0 || top % high != 0) return std::nullopt;
    axes.push_back(mesh.sub_axis(whole.name, top / high, high / low));
  }
  return axes;
}

// The only axes that can give the group of rank 0. Each turn peels off the run that counts fastest.
std::optional<Axes> guess_axes(const Mesh& mesh, const Extents& group) {
  Axes axes;
  for (int64_t step = 1; step < std::ssize(group);) {
    const int64_t stride = group[step];
    int64_t size = 2;
    while (size * step < std::ssize(group) && group[size * step] == size * stride) ++size;
    const std::optional<Axes> run = axes_of_run(mesh, stride, size);
    if (!run || std::ranges::any_of(*run, [&](const Axis& a) { return conflicts(axes, a); })) {
      return std::nullopt;
    }
    axes.insert(axes.begin(), run->begin(), run->end());
    step *= size;
  }
  return axes;
}

// Whether the same lists recur at each position along `axis`.
bool repeats_along(const std::set<Extents>& lists, const Axis& axis) {
  const auto position = [&](int64_t rank) { return rank / axis.stride % axis.size; };
  return std::ranges::all_of(lists, [&](Extents list) {
    const int64_t here = position(list[0]);
    if (std::ranges::count(list, here, position) != std::ssize(list)) return false;
    for (int64_t& rank : list) rank += ((here + 1) % axis.size - here) * axis.stride;
    return lists.contains(list);
  });
}

}  // namespace

Extents device_ids_of(const Mesh& mesh) {
  if (!mesh.device_ids.empty()) return mesh.device_ids;
  Extents ids(mesh.devices());
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

std::optional<Extents> ranks_of(const Mesh& mesh, const Extents& device_ids) {
  std::map<int64_t, int64_t> by_id;
  for (const int64_t id : mesh.device_ids) by_id.emplace(id, by_id.size());
  Extents ranks;
  for (const int64_t id : device_ids) {
    if (by_id.empty() ? id < 0 || id >= mesh.devices() : !by_id.contains(id)) return std::nullopt;
    ranks.push_back(by_id.empty() ? id : by_id.at(id));
  }
  return ranks;
}

Axes axes_of(const Mesh& mesh) {
  Axes axes;
  for (const Mesh::Dim& dim : mesh.dims) axes.push_back(mesh.axis(dim.name));
  return axes;
}

std::optional<Axes> axes_along(const Mesh& mesh, const std::vector<Extents>& groups) {
  const auto first = std::ranges::find_if(
      groups, [](const Extents& group) { return !group.empty() && group[0] == 0; });
  std::optional<Axes> axes = first == groups.end() ? std::nullopt : guess_axes(mesh, *first);
  if (!axes || std::ssize(groups) * size_of(*axes) != mesh.devices()) return std::nullopt;
  const runtime::DeviceAxes along = device_axes(*axes);
  std::set<int64_t> leaders;
  const auto fits = [&](const Extents& group) {
    return !group.empty() && leaders.insert(group[0]).second &&
           group == runtime::group_of(along, group[0]);
  };
  return std::ranges::all_of(groups, fits) ? axes : std::nullopt;
}

std::vector<Extents> groups_along(const Mesh& mesh, const Axes& axes) {
  const runtime::DeviceAxes along = device_axes(axes);
  std::vector<Extents> groups;
  for (int64_t rank = 0; rank < mesh.devices(); ++rank) {
    if (runtime::coordinate(along, rank) == 0) groups.push_back(runtime::group_of(along, rank));
  }
  return groups;
}

Positions positions_of(const Mesh& mesh, const std::vector<Extents>& lists) {
  const std::set<Extents> all(lists.begin(), lists.end());
  Axes axes = axes_of(mesh);
  std::erase_if(axes, [&](const Axis& axis) { return repeats_along(all, axis); });
  const runtime::DeviceAxes along = device_axes(axes);
  std::set<Extents> rows;
  for (Extents list : all) {
    for (int64_t& rank : list) rank = runtime::coordinate(along, rank);
    rows.insert(std::move(list));
  }
  return {std::move(axes), {rows.begin(), rows.end()}};
}

std::optional<Axes> same_axis_on(const Mesh& to, const Mesh& from, const Axis& axis) {
  const std::optional<Extents> ranks = ranks_of(to, device_ids_of(from));
  if (!ranks) return std::nullopt;
  std::vector<Extents> groups = groups_along(from, {axis});
  for (Extents& group : groups) {
    for (int64_t& member : group) member = (*ranks)[member];
  }
  return axes_along(to, groups);
}

}  // namespace meshloom
