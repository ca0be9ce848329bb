// Prints what our decoders make of every code, for test_decoders.py. Numbers are hexadecimal, so none is
// rounded.

#include <iostream>

#include <fmt/format.h>

#include "core/json.hpp"
#include "kernels/cpu/rows.hpp"
#include "reference/bf16.hpp"
#include "reference/formats.hpp"

namespace {

template <typename Decode>
fmoe::Json table(unsigned codes, Decode decode) {
  fmoe::Json values = fmoe::Json::array();
  for (unsigned code = 0; code < codes; ++code)
    values.push_back(fmt::format("{:a}", static_cast<double>(decode(code))));
  return values;
}

// The argument is the bytes of a row of one block: its data, then its scales.
fmoe::Json row(fmoe::Format format, const fmoe::Json& bytes) {
  const fmoe::MatrixShape shape{format, false, 1, std::max(32, format->size_unit.depth)};
  const std::vector<uint8_t> data = bytes;
  std::vector<double> values(shape.depth);
  fmoe::decode_row(shape, {data.data(), data.data() + shape.data_bytes()}, 0, values);
  return table(values.size(), [&](unsigned i) { return values[i]; });
}

void answer() {
  using namespace fmoe;
  using namespace fmoe::reference;
  const Json request = Json::parse(std::cin);
  Json reply = {
      {"e2m1", table(16, decode_e2m1)},
      {"e8m0", table(256, decode_e8m0)},
      {"fn", table(256, [](unsigned code) { return decode_e4m3(code, false); })},
      {"fnuz", table(256, [](unsigned code) { return decode_e4m3(code, true); })},
      {"fp16", table(65536, decode_fp16)},
      {"bf16", table(65536, decode_bf16)},
      {"kernel e2m1", table(16, [](unsigned code) { return e2m1_values()[code]; })},
      {"kernel fn", table(256, [](unsigned code) { return e4m3_values(false)[code]; })},
      {"kernel fnuz", table(256, [](unsigned code) { return e4m3_values(true)[code]; })},
      {"kernel fp16", table(65536, float_from_fp16)},
      {"bf16 to fn", table(65536,
                           [](unsigned bits) {
                             return std::isnan(decode_bf16(bits)) ? 0 : round_to_e4m3(decode_bf16(bits));
                           })},
  };
  for (const auto& [format, rows] : request.items()) {
    for (const Json& bytes : rows) reply[format].push_back(row(Format(format), bytes));
  }
  std::cout << reply;
}

}  // namespace

int main() {
  try {
    answer();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
