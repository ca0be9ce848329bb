#pragma once

// Compiles a function for AVX-512, for AVX2 and for any processor, and lets the loader choose. Its loops need
// `#pragma omp simd`. The loader chooses before a sanitizer has started, which ThreadSanitizer does not
// survive.
#if !defined(__x86_64__) || defined(__clang__) || defined(__SANITIZE_THREAD__)
#define FMOE_WIDE_LOOPS
#elif __GNUC__ >= 12
#define FMOE_WIDE_LOOPS [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
// GCC 11 cannot choose by level.
#define FMOE_WIDE_LOOPS [[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
