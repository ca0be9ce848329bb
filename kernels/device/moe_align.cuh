#include "align_portable.cuh"
#include "align_tuned.cuh"
