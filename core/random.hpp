#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace fmoe {

// SplitMix64 with its own distributions. The standard library's differ between vendors, and a seed
// must give the same inputs on every host.
class Random {
 public:
  explicit Random(uint64_t seed) : m_state(seed) {}

  uint64_t next() {
    uint64_t z = m_state += kStep;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL;
    return z ^ (z >> 31);
  }

  // As it will be after that many draws, so that SIMD lanes can draw side by side.
  Random after(uint64_t draws) const { return Random(m_state + draws * kStep); }

  int below(int limit) { return static_cast<int>((next() >> 32) * static_cast<uint64_t>(limit) >> 32); }
  int between(int low, int high) { return low + below(high - low + 1); }
  float uniform() { return static_cast<float>(next() >> 40) * 0x1p-24F; }
  float sign() { return below(2) == 0 ? 1.0F : -1.0F; }

  // Symmetric, bell-shaped, unit variance: the sum of four uniform 16-bit values.
  float bell() {
    const uint64_t bits = next();
    const auto sum =
        static_cast<int>((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48));
    return static_cast<float>(sum - 2 * 0xFFFF) * (1.7320508F / 0x10000);
  }

  void fill(std::span<uint8_t> bytes) {
    const size_t words = bytes.size() / 8;
    const Random start = std::exchange(*this, after(words));
    for (size_t i = 0; i < words; ++i) {
      const uint64_t bits = start.after(i).next();
      std::memcpy(&bytes[8 * i], &bits, 8);
    }
    if (bytes.size() % 8 == 0) return;
    const uint64_t bits = next();
    std::memcpy(&bytes[8 * words], &bits, bytes.size() % 8);
  }

  template <typename T>
  void shuffle(std::span<T> items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(static_cast<int>(i))]);
  }

 private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15ULL;

  uint64_t m_state;
};

}  // namespace fmoe
