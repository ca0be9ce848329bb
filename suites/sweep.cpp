#include "suites/sweep.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/integers.hpp"
#include "core/random.hpp"

namespace fmoe {
namespace {

constexpr int kCandidatePoints = 48;

// An axis and one of its bands, then a later axis and one of its bands.
using BandPair = std::array<int, 4>;

struct SweepCandidate {
  std::vector<int> bands;
  SweepPoint point;
};

std::vector<BandPair> band_pairs(const std::vector<int>& bands) {
  std::vector<BandPair> pairs;
  for (int a = 0; a < std::ssize(bands); ++a) {
    for (int b = a + 1; b < std::ssize(bands); ++b) pairs.push_back({a, bands[a], b, bands[b]});
  }
  return pairs;
}

// The dearest bands come first, since they leave the least choice in the other axes.
std::vector<BandPair> every_band_pair(const std::vector<Axis>& axes) {
  std::vector<BandPair> pairs;
  for (int a = 0; a < std::ssize(axes); ++a) {
    for (int b = a + 1; b < std::ssize(axes); ++b) {
      for (auto i = static_cast<int>(axes[a].size()); i-- > 0;) {
        for (auto j = static_cast<int>(axes[b].size()); j-- > 0;) pairs.push_back({a, i, b, j});
      }
    }
  }
  return pairs;
}

// Some attempts keep the other axes low, or at their first band, so that a dear pair can be afforded.
SweepCandidate draw_candidate(const std::vector<Axis>& axes, const BandPair& wanted, int attempt,
                              Random& random) {
  SweepCandidate candidate;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    int band = random.below(static_cast<int>(axes[axis].size()));
    if (attempt % 4 == 0) band = random.below(band + 1);
    if (attempt % 8 == 0 && random.below(4) != 0) band = 0;
    if (axis == wanted[0]) band = wanted[1];
    if (axis == wanted[2]) band = wanted[3];
    const Band& values = axes[axis][band];
    candidate.bands.push_back(band);
    candidate.point.push_back(values[random.below(static_cast<int>(values.size()))]);
  }
  return candidate;
}

}  // namespace

std::vector<SweepPoint> cover_pairs(const std::vector<Axis>& axes, const SweepCost& cost) {
  Random random(0);
  std::set<BandPair> covered;
  std::vector<SweepPoint> points;
  for (const BandPair& wanted : every_band_pair(axes)) {
    if (covered.contains(wanted)) continue;
    std::optional<SweepCandidate> best;
    std::pair<ptrdiff_t, double> best_merit;
    for (int attempt = 0; attempt < kCandidatePoints * (best ? 1 : 8); ++attempt) {
      const SweepCandidate candidate = draw_candidate(axes, wanted, attempt, random);
      const std::optional<double> price = cost(candidate.point);
      if (!price) continue;
      const auto is_new = [&](const BandPair& pair) { return !covered.contains(pair); };
      const std::pair merit(std::ranges::count_if(band_pairs(candidate.bands), is_new), -*price);
      if (best && merit <= best_merit) continue;
      best = candidate;
      best_merit = merit;
    }
    if (!best) continue;
    for (const BandPair& pair : band_pairs(best->bands)) covered.insert(pair);
    points.push_back(best->point);
  }
  return points;
}

Axis expert_axis() {
  return {{3, 5, 6, 7},         {10, 12, 20, 24, 28}, {36, 40, 48, 60, 62}, {72, 80, 96, 120},
          {144, 160, 192, 224}, {288, 320, 384, 448}, {576, 640, 768, 896}};
}

// All are odd but 2, so the last tile of any width is ragged.
Axis token_axis() {
  return {{1, 2, 3},        {19, 37, 61},       {133, 203, 255},
          {515, 777, 1021}, {2051, 3001, 4099}, {8195, 12287, 16411}};
}

Axis top_k_axis() { return {{1, 2}, {3, 4, 6, 8}, {9, 10, 12, 16}, {17, 22, 24, 32}}; }

std::vector<ExpertCount> expert_counts() {
  std::set<int> counts = {23,  31,  33,  47,  62,  63,  65,  97,   127, 129,
                          191, 255, 257, 385, 511, 513, 769, 1000, 1023};
  for (const auto& [step, most] : {std::pair(1, 20), {4, 128}, {8, 256}, {16, 512}, {64, 1024}}) {
    for (int experts = step; experts <= most; experts += step) counts.insert(experts);
  }
  std::vector<ExpertCount> all;
  for (const int experts : counts) {
    const int top_k = std::min(1 + static_cast<int>(all.size()) * 7 % 32, experts);
    all.push_back({experts, top_k, ceil_div(3 * experts, top_k) + 1});
  }
  return all;
}

}  // namespace fmoe
