#pragma once

// What the formats' ways of drawing have in common.

#include <functional>

#include "core/random.hpp"
#include "formats/format.hpp"

namespace fmoe {

inline Random random_of_expert(uint64_t seed, int64_t expert) { return Random(Random(seed + expert).next()); }

// From a half to one and a half times the size.
inline float near(float size, Random& random) { return size * (0.5F + random.uniform()); }

// Calls `set(row, input, code)` with the one weight of each row, for a draw that is not dense.
void pick_selectors(const MatrixShape& shape, Random& random,
                    const std::function<void(int64_t row, int64_t input, uint8_t code)>& set);

// Fills the codes, given the zeros and groups that `drawn` has.
void draw_codes(const MatrixShape& shape, const WeightDraw& draw, const Matrix& drawn,
                std::span<uint8_t> codes, Random& random);

// The root mean square of the values that those codes stand for, before any scale.
float typical_code(Format format);

}  // namespace fmoe
