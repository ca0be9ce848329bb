#include "experts_portable.cuh"

#if FMOE_HAS_TILES
#include "experts_combine.cuh"
#include "experts_decode.cuh"
#include "experts_prefill.cuh"
#endif
