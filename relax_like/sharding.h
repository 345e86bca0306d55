// Device meshes, and how a tensor lies on one.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/sym_int.h"
#include "runtime/layout.h"

namespace meshloom {

// A named axis of a mesh, or a sub-axis: `model:(2)4` views the axis as 2 x 4 x the rest, and is
// the middle part.
struct Axis {
  std::string name;
  int64_t before = 1;
  int64_t size = 1;
  int64_t whole_size = 1;
  int64_t stride = 1;  // the step in rank between neighbours along this axis

  // Whether the two cannot split one tensor together.
  bool conflicts_with(const Axis& other) const;
  std::string str() const;
  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;  // major to minor

int64_t size_of(const Axes& axes);
bool conflicts(const Axes& axes, const Axis& axis);
runtime::DeviceAxes device_axes(const Axes& axes);
// A device's position along `axes`, in terms of the symbol `rank`.
SymInt coordinate_of(const Axes& axes);

// A device's rank is its row-major position in the mesh.
struct Mesh {
  struct Dim {
    std::string name;
    int64_t size;
    bool operator==(const Dim&) const = default;
  };

  std::string name;
  std::vector<Dim> dims;
  std::vector<int64_t> device_ids;  // the device at each position; empty for 0, 1, ...

  int64_t devices() const;
  // These throw an Error that lists the mesh's axes if there is no such axis or part.
  Axis axis(const std::string& axis_name) const;
  Axis sub_axis(const std::string& axis_name, int64_t before, int64_t size) const;
  void check() const;  // throws an Error on repeated names, bad sizes or bad device ids

  bool operator==(const Mesh&) const = default;
};

using MeshPtr = std::shared_ptr<const Mesh>;

// `@m[data, _, (x, y)] partial(sum: model)`. Axes that are not named replicate.
struct Sharding {
  struct Dim {
    Axes axes;
    bool open = false;  // in an annotation, `?` or `(x, ?)`: propagation may append axes
    int priority = 0;   // in an annotation: it spreads only after all those with a lower number
    bool operator==(const Dim&) const = default;
  };

  MeshPtr mesh;
  std::vector<Dim> dims;
  // The tensor is the reduction of what the devices along these axes hold.
  Axes partial;
  Reducer reducer = Reducer::Sum;  // Sum when nothing is partial
  Axes forbidden;  // in an annotation, `replicated(x)`: propagation may not add them

  static Sharding replicated(MeshPtr mesh, size_t rank);

  bool is_replicated() const;
  bool can_take(const Axis& axis) const;  // it is not forbidden, and conflicts with no axis in use
  Shape shard_shape(const Shape& global) const;
  runtime::Layout layout() const;
  void check(size_t rank) const;  // throws an Error on a wrong rank or an axis used twice

  std::string str() const;
  bool operator==(const Sharding& other) const;
};

// `layout` with only the axes that are among `axes`, or are parts of them.
Sharding part_along(Sharding layout, const Axes& axes);

}  // namespace meshloom
