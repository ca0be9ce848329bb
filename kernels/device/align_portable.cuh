#include "prelude.cuh"

// No histogram, atomic, barrier or shuffle: a thread owns one bin within one chunk of the routes, and finds
// its routes by comparing ids. Each bin comes out in ascending order.

namespace fmoe::device {

struct ChunkOfBin {
  int bin;
  int chunk;
  int first_route;
  int end_route;
};

FMOE_DEVICE ChunkOfBin my_chunk_of_bin(const AlignArguments& a) {
  const int index = static_cast<int>(global_index());
  const int chunk = index / a.bins;
  return {index % a.bins, chunk, chunk * a.chunk_routes, smaller((chunk + 1) * a.chunk_routes, a.routes)};
}

FMOE_KERNEL(align_portable_count, 256, AlignArguments, a) {
  const ChunkOfBin mine = my_chunk_of_bin(a);
  if (mine.chunk >= a.chunks) return;
  int count = 0;
  for (int route = mine.first_route; route < mine.end_route; ++route)
    count += a.ids[route] == mine.bin ? 1 : 0;
  a.counts[mine.chunk * a.bins + mine.bin] = count;
}

// Turns each bin's counts into the number of its routes in earlier chunks; the extra row gets the total.
FMOE_KERNEL(align_portable_rank, 256, AlignArguments, a) {
  const int bin = static_cast<int>(global_index());
  if (bin >= a.bins) return;
  int earlier = 0;
  for (int chunk = 0; chunk < a.chunks; ++chunk) {
    const int count = a.counts[chunk * a.bins + bin];
    a.counts[chunk * a.bins + bin] = earlier;
    earlier += count;
  }
  a.counts[a.chunks * a.bins + bin] = earlier;
}

// Replaces each total by the bin's offset.
FMOE_KERNEL(align_portable_offsets, 64, AlignArguments, a) {
  if (global_index() != 0) return;
  int offset = 0;
  for (int bin = 0; bin < a.bins; ++bin) {
    const int total = a.counts[a.chunks * a.bins + bin];
    a.counts[a.chunks * a.bins + bin] = offset;
    offset += round_up(total, a.block);
  }
  *a.num_post_pad = offset;
}

FMOE_KERNEL(align_portable_place, 256, AlignArguments, a) {
  const ChunkOfBin mine = my_chunk_of_bin(a);
  if (mine.chunk >= a.chunks) return;
  int slot = a.counts[a.chunks * a.bins + mine.bin] + a.counts[mine.chunk * a.bins + mine.bin];
  for (int route = mine.first_route; route < mine.end_route; ++route) {
    if (a.ids[route] != mine.bin) continue;
    if (slot % a.block == 0) a.expert_ids[slot / a.block] = mine.bin;
    a.sorted_ids[slot++] = route;
  }
  if (mine.chunk == a.chunks - 1) {
    for (; slot % a.block != 0; ++slot) a.sorted_ids[slot] = a.routes;
  }
}

}  // namespace fmoe::device
