#include "formats/draw.hpp"

#include <cmath>
#include <numeric>

#include "formats/row_reader.hpp"

namespace fmoe {
namespace {

// E4M3 scales run from 1/4 to 4, with this root mean square.
constexpr int kLeastE4m3Scale = 0x28;
constexpr int kLargestE4m3Scale = 0x48;
constexpr float kTypicalE4m3Scale = 1.7F;

// Loaders convert scales to the model's type, which leaves these values as they are. Ties go to even.
float exact_in_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

// The largest value that inputs are quantised to, beside weights of that code.
float largest_quantised_input(NumberCode weights) {
  if (weights == NumberCode::e2m1) return 6 * 448;  // Each group of inputs has an E4M3 scale too.
  return weights == NumberCode::e4m3 ? 448 : 127;
}

// Fills the arrays of one projection of one expert.
class ArrayDrawer {
 public:
  ArrayDrawer(const MatrixShape& shape, const WeightDraw& draw) : m_shape(shape), m_draw(draw) {}

  void fill(const FormatArray& array, std::span<uint8_t> bytes) {
    const Numbers numbers{array.code, bytes.data(), 8 * std::ssize(bytes) / code_bits(array.code)};
    switch (array.role) {
      case ArrayRole::codes:
        draw_codes(m_shape, m_draw, m_drawn, bytes, m_random);
        break;
      case ArrayRole::scales:
        fill_scales(array, numbers);
        break;
      case ArrayRole::zeros:
        fill_zeros(numbers);
        break;
      case ArrayRole::groups:
        fill_groups(numbers);
        break;
      case ArrayRole::global_scale:
        numbers.set(0, stored(array, near(m_scale / kTypicalE4m3Scale, tensor_random())));
        break;
      case ArrayRole::row_scale:
        fill_row_scales(numbers);
        break;
      case ArrayRole::bias:
        numbers.generate([&] { return exact_in_bf16(std::ldexp(m_random.bell(), m_draw.octaves - 2)); });
        break;
      case ArrayRole::input_scale:
        numbers.set(0, stored(array, m_draw.largest_input / largest_quantised_input(m_code)));
        break;
      case ArrayRole::shape:
        numbers.set(0, static_cast<float>(m_shape.rows));
        numbers.set(1, static_cast<float>(m_shape.depth));
        break;
    }
    set_array(m_drawn, array.role, bytes.data());
  }

 private:
  struct Numbers {
    NumberCode code;
    uint8_t* bytes;
    int64_t count;

    void set(int64_t index, float value) const { write_number(code, bytes, index, value); }

    template <typename Next>
    void generate(Next next) const {
      for (int64_t i = 0; i < count; ++i) set(i, next());
    }

    template <typename Next>
    void generate_codes(Next next) const {
      if (code_bits(code) == 8) return std::generate(bytes, bytes + count, next);
      std::fill_n(bytes, count / 2, 0);
      for (int64_t i = 0; i < count; ++i) write_nibble(bytes, i, next());
    }
  };

  static float stored(const FormatArray& array, float value) {
    return exact_in_bf16(array.inverse ? 1 / value : value);
  }

  Random& tensor_random() { return m_draw.tensor_scale_seed ? m_shared_random : m_random; }

  void fill_scales(const FormatArray& array, const Numbers& numbers) {
    if (array.powers_of_two) {
      const int middle = static_cast<int>(std::lround(std::log2(m_scale))) + m_draw.octaves;
      const auto exponent = [&] { return middle + m_random.between(-1, 1); };
      if (array.code == NumberCode::e8m0) return numbers.generate_codes([&] { return 127 + exponent(); });
      return numbers.generate([&] { return std::ldexp(1.0F, exponent()); });
    }
    if (array.code == NumberCode::e4m3) {
      // A row with one weight can take any scale, subnormals too, without drowning its neighbours.
      const bool any = !m_draw.dense && m_draw.parts == 1;
      return numbers.generate_codes([&] {
        return any ? m_random.between(0, 0x7E) : m_random.between(kLeastE4m3Scale, kLargestE4m3Scale);
      });
    }
    Random& random = array.block == kWholeProjection ? tensor_random() : m_random;
    // A code read as fnuz is worth half as much.
    numbers.generate([&] { return exact_in_bf16(near(m_scale, random) * (m_shape.fnuz ? 2.0F : 1.0F)); });
  }

  // Asymmetric zeros stay in the middle three eighths of the range, which leaves room for codes of both
  // signs.
  void fill_zeros(const Numbers& numbers) {
    const int middle = RowGroups::usual_zero(m_code);
    const int reach = 3 * middle / 8;
    const bool asymmetric = m_shape.format->zeros_vary;
    const int offset = m_shape.format->zero_offset;
    numbers.generate_codes([&] {
      return (asymmetric ? m_random.between(middle - reach, middle + reach - 1) : middle) - offset;
    });
  }

  void fill_groups(const Numbers& numbers) {
    std::vector<int64_t> inputs(m_shape.depth);
    std::iota(inputs.begin(), inputs.end(), 0);
    if (m_shape.format->options.act_order) m_random.shuffle(std::span(inputs));
    const int64_t size = RowGroups::group_size(m_shape);
    for (int64_t i = 0; i < m_shape.depth; ++i) {
      const int64_t group = inputs[i] / size;
      numbers.set(i, static_cast<float>(group));
    }
  }

  void fill_row_scales(const Numbers& numbers) {
    const int64_t rows = numbers.count / m_draw.parts;
    for (int part = 0; part < m_draw.parts; ++part) {
      const float scale = near(m_scale / kTypicalE4m3Scale, m_random);
      for (int64_t row = 0; row < rows; ++row) numbers.set(part * rows + row, scale);
    }
  }

  const MatrixShape& m_shape;
  const WeightDraw& m_draw;
  NumberCode m_code = m_shape.format->codes().code;
  float m_scale = m_draw.typical / typical_code(m_shape.format);  // What all of a weight's scales come to.
  Random m_random = random_of_expert(m_draw.seed, m_draw.expert);
  Random m_shared_random = random_of_expert(m_draw.tensor_scale_seed.value_or(0), m_draw.expert);
  Matrix m_drawn;
};

}  // namespace

void draw_by_roles(const MatrixShape& shape, const WeightDraw& draw, ArrayBytes arrays) {
  ArrayDrawer drawer(shape, draw);
  // The codes depend on the zeros and the groups, so those come first.
  for (const bool before_codes : {true, false}) {
    for (size_t i = 0; i < arrays.size(); ++i) {
      const FormatArray& array = shape.format->arrays[i];
      if ((array.role == ArrayRole::zeros || array.role == ArrayRole::groups) == before_codes)
        drawer.fill(array, arrays[i]);
    }
  }
}

}  // namespace fmoe
