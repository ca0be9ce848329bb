#include "suites/hunt/sizes.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace fmoe {
namespace {

// Every octave is as likely as any other. It uses integers alone, so a seed draws the same on every host.
int draw_by_octave(int most, Random& random) {
  const int octave = 1 << random.below(static_cast<int>(std::bit_width(static_cast<unsigned>(most))));
  return random.between(octave, std::min(2 * octave - 1, most));
}

}  // namespace

int draw_size(int least, int most, Random& random) {
  const int usual = draw_by_octave(most, random);
  const int nudge = random.between(-1, 1);
  const int tile = 8 << random.below(5);
  const int roll = random.below(20);
  int size = usual;
  if (roll < 1) {
    size = random.below(2) == 0 ? least : most;
  } else if (roll < 5) {
    size = static_cast<int>(std::bit_ceil(static_cast<unsigned>(usual))) + nudge;
  } else if (roll < 9) {
    size = (usual + tile - 1) / tile * tile + nudge;
  } else if (roll < 14) {
    // Octaves alone would spend a third of the draws on the few sizes below 16.
    size = std::max(usual, draw_by_octave(most, random));
  }
  return size < least || size > most ? usual : size;
}

int draw_next_tokens(int last, int most, Random& random) {
  return random.below(4) == 0 ? std::clamp(last + random.between(-1, 1), 1, most)
                              : draw_size(1, most, random);
}

int largest_affordable(const SizeRange& range, const std::function<bool()>& is_affordable) {
  const int before = *range.size;
  int low = 1;
  for (int high = range.most / range.unit; low < high;) {
    const int middle = (low + high + 1) / 2;
    *range.size = middle * range.unit;
    if (is_affordable()) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  *range.size = before;
  return low * range.unit;
}

void draw_sizes(std::vector<SizeRange> ranges, const std::function<bool()>& is_affordable, Random& random) {
  for (const SizeRange& range : ranges) *range.size = range.unit;
  random.shuffle(std::span(ranges));
  // The first pass keeps a little room for each, or the last few would nearly always be one.
  for (const int most_units : {8, std::numeric_limits<int>::max()}) {
    for (const SizeRange& range : ranges) {
      const int units = largest_affordable(range, is_affordable) / range.unit;
      *range.size = range.unit * draw_size(1, std::min(units, most_units), random);
    }
  }
}

}  // namespace fmoe
