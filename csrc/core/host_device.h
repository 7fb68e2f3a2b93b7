// Marks for code that both back ends compile.
#pragma once

#ifdef __CUDACC__
#define PMO_HOST_DEVICE __host__ __device__ __forceinline__
#define PMO_KEEP_LOOP _Pragma("unroll 1")
#else
#define PMO_HOST_DEVICE inline __attribute__((always_inline))
#define PMO_KEEP_LOOP
#endif

#define PMO_EXPORT extern "C" __attribute__((visibility("default")))
