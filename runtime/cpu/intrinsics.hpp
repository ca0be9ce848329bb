#pragma once

// What a kernel running on the emulator may call. `line` tells barriers apart.

#include <cstddef>
#include <cstdint>

namespace fmoe::cpu {

struct Position {
  int thread;
  int threads;
  int block;
  int blocks;
  std::byte* shared;
  int planted_fault;
  int rdna_generation;  // Whose matrix units wave 32 has: 11, 12, or zero for NVIDIA's.
};

extern constinit thread_local Position position;

void sync_block(int line);

// Every lane of the wave posts a pointer. The last to arrive calls `combine` with all of them, and only
// then do the lanes go on.
using Combine = void (*)(void* const* lanes);
void wave_collective(void* mine, Combine combine, int line);

// Until another thread of the block has changed the word.
void wait_while_equal(const uint32_t& word, uint32_t value, int line);

// Copies land as late as the hardware may land them, so a missing wait reads stale data. The bytes after the
// first `present` become zeros. Both addresses must be multiples of `bytes`.
void copy_async(void* destination, const void* source, int bytes, int present);
void commit_copies();
void wait_for_copies(int groups_left_pending);

}  // namespace fmoe::cpu
