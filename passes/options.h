// The typed options of passes.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace meshloom {

// The alternatives are in the order of OptionType.
using OptionValue = std::variant<bool, int64_t, double, std::string>;
enum class OptionType : uint8_t { Bool, Int, Float, String };
inline constexpr std::array kOptionTypeNames = {"bool", "int", "float", "str"};

using Options = std::map<std::string, OptionValue>;

struct OptionSpec {
  std::string name;
  OptionType type;
  std::optional<OptionValue> fallback;  // with none, the option must be given
  std::string summary;
};

// `given` in the types that the pass declares: an integer serves for a float, and 0 or 1 for a
// truth value. Throws an Error for any other type, and for a name that is not declared.
Options check_options(const std::string& pass, const std::vector<OptionSpec>& specs, Options given);

std::string print(const OptionValue& value);

}  // namespace meshloom
