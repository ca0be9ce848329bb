#pragma once

// Random sizes for a hunt. Kernels go wrong at the edges of their tiles, and in ranges between the sizes that
// anyone lists, so both are drawn.

#include <functional>
#include <vector>

#include "core/random.hpp"

namespace fmoe {

// From `least` to `most`. About half are next to a power of two, a multiple of a tile, or an end of the
// range.
int draw_size(int least, int most, Random& random);

// The next batch of a sequence, up to `most`: often the same as `last`, or beside it.
int draw_next_tokens(int last, int most, Random& random);

// One size of a shape. It takes multiples of `unit`, from `unit` on.
struct SizeRange {
  int* size;
  int most;
  int unit = 1;
};

// The largest value that `is_affordable` allows, with the other sizes as they are. The smallest always is.
int largest_affordable(const SizeRange& range, const std::function<bool()>& is_affordable);

// Draws the sizes in a random order, each from all that the earlier ones have left. So every size meets its
// whole range, which it would seldom do if dear shapes were drawn and then refused.
void draw_sizes(std::vector<SizeRange> ranges, const std::function<bool()>& is_affordable, Random& random);

}  // namespace fmoe
