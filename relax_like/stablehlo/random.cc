// Random bits from an explicit state.
#include "relax_like/ops/formulas/random_bits.h"
#include "relax_like/stablehlo/converters.h"

namespace meshloom::stablehlo {
namespace {

// DEFAULT is Philox, as it is for XLA on a CPU or a GPU.
std::vector<Value> rng_bit_generator(const Conversion& c) {
  const Token algorithm = c.enumerator("rng_algorithm");
  const bool is_threefry = algorithm.text == "THREE_FRY";
  if (!is_threefry && algorithm.text != "PHILOX" && algorithm.text != "DEFAULT") {
    fail_at(algorithm.location, "expected DEFAULT, THREE_FRY or PHILOX, found {}", algorithm);
  }
  const Type& type = c.results[1];
  if (type.dtype == DType::Bool) c.refuse("a result of bools");
  const auto generate = is_threefry ? formulas::threefry_bits : formulas::philox_bits;
  const auto [state, bits] =
      generate({&c.builder, c.operands[0]}, unsigned_of(type.dtype), type.shape);
  return {state.value, bits.bitcast(type.dtype).value};
}

const RegisterConverters kRegister{{"stablehlo.rng_bit_generator", 1, rng_bit_generator, 2}};

}  // namespace
}  // namespace meshloom::stablehlo
