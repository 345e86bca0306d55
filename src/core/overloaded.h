#pragma once

namespace meshloom {

// A visitor for std::visit made of lambdas, one for each alternative.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace meshloom
