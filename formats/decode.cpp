#include <array>

#include "formats/row_reader.hpp"

namespace fmoe {
namespace {

using CodePair = std::array<double, 2>;

// The values of the low and the high nibble of each byte, which one vector instruction then scales.
std::array<CodePair, 256> pairs_of(NumberCode code) {
  std::array<CodePair, 256> pairs{};
  for (size_t byte = 0; byte < pairs.size(); ++byte)
    pairs[byte] = {code_table(code)[byte % 16], code_table(code)[byte / 16]};
  return pairs;
}

const CodePair* pair_table(NumberCode code) {
  static const auto e2m1 = pairs_of(NumberCode::e2m1);
  static const auto uint4 = pairs_of(NumberCode::uint4);
  return (code == NumberCode::e2m1 ? e2m1 : uint4).data();
}

// Calls `decode(first, end, zero, scale)` for each run of weights that share the last two.
template <typename Decode>
void for_groups(const MatrixShape& shape, const Matrix& expert, int64_t row, Decode decode) {
  const RowGroups groups(shape, expert, row);
  const RowReader scales(shape, expert, row, ArrayRole::scales, 1);
  const double factor = RowReader(shape, expert, row, ArrayRole::global_scale, 1)[0] *
                        RowReader(shape, expert, row, ArrayRole::row_scale, 1)[0];
  const int64_t run = groups.scattered() ? 1 : groups.size();
  for (int64_t first = 0, index = 0; first < shape.depth; first += run, ++index) {
    const int64_t group = groups.scattered() ? groups.of_input(first) : index;
    decode(first, std::min(first + run, shape.depth), groups.zero(group), scales[group] * factor);
  }
}

}  // namespace

void decode_by_roles(const MatrixShape& shape, const Matrix& expert, int64_t row, std::span<double> values) {
  const FormatArray& codes = shape.format->codes();
  const RowPlaces places = codes.places(shape.rows, shape.depth, row);
  const double* table = code_table(codes.code, shape.fnuz);
  const uint8_t* data = expert.data;
  double* out = values.data();
  const auto one_by_one = [&](auto code_at) {
    for_groups(shape, expert, row, [&](int64_t first, int64_t end, double zero, double scale) {
#pragma omp simd
      for (int64_t i = first; i < end; ++i) out[i] = (table[code_at(i)] - zero) * scale;
    });
  };
  if (code_bits(codes.code) == 8) {
    if (places.stride == 1) return one_by_one([bytes = data + places.first](int64_t i) { return bytes[i]; });
    return one_by_one([=](int64_t i) { return data[places[i]]; });
  }
  if (codes.packing != CodePacking::along_depth || shape.format->options.act_order)
    return one_by_one([=](int64_t i) { return read_nibble(data, places[i]); });
  // Each byte holds two neighbours of one group.
  const CodePair* pairs = pair_table(codes.code);
  const auto in_pairs = [&](auto byte_at) {
    for_groups(shape, expert, row, [&](int64_t first, int64_t end, double zero, double scale) {
#pragma GCC unroll 8
      for (int64_t pair = first / 2; pair < end / 2; ++pair) {
        const auto [low, high] = pairs[byte_at(pair)];
        out[2 * pair] = (low - zero) * scale;
        out[2 * pair + 1] = (high - zero) * scale;
      }
    });
  };
  if (places.stride == 1)
    return in_pairs([bytes = data + places.first / 2](int64_t pair) { return bytes[pair]; });
  in_pairs([=](int64_t pair) { return data[places[2 * pair] >> 1]; });
}

}  // namespace fmoe
