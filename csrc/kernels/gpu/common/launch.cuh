#pragma once

#include "kernels/gpu/ptx/intrinsics.cuh"

namespace pmo::gpu {

inline void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the framework's next check does not report it again
  Fail(status == cudaErrorMemoryAllocation ? ErrorKind::kMemory : ErrorKind::kRuntime,
       "CUDA failed: ", cudaGetErrorString(status),
       status == cudaErrorNoKernelImageForDevice
           ? ". Set PADDLE_CUDA_ARCH_LIST to this GPU's compute capability, such as 8.0"
           : "");
}

inline cudaStream_t StreamOf(const GpuContext& ctx) {
  return static_cast<cudaStream_t>(ctx.stream());
}

inline bool IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  Check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

struct LaunchShape {
  int64_t blocks;
  int threads;
  int64_t shared_bytes = 0;
  int cluster_blocks = 1;
};

// Enough whole warps for one item each, up to `limit` threads.
inline int ThreadsFor(int64_t items, int limit) {
  return static_cast<int>(
      Min<int64_t>(Max<int64_t>(CeilDiv(items, kWarpSize), 1) * kWarpSize, limit));
}

// Numbers the pieces of all tokens' rows, so that a task divides into its token and piece.
inline Divisor PiecesPerToken(int32_t tokens, int64_t pieces) {
  Require(MultiplyDims(tokens, pieces) < INT32_MAX / 2, "the token rows must make fewer than 2^30 ",
          "pieces of work, but make ", tokens, " * ", pieces);
  return Divisor(tokens == 0 ? 1 : pieces);
}

// That takes CUDA 12.3, in both the toolkit and the driver.
inline bool GraphsHoldPdl() {
  static const bool holds = [] {
    int driver = 0;
    Check(cudaDriverGetVersion(&driver));
    return Min(driver, CUDART_VERSION) >= 12030;
  }();
  return holds;
}

// From sm_90 on, with programmatic dependent launch, each kernel of an op but the first may start
// while the one before still runs, once that has called PdlLaunchDependents. This hides launch
// gaps, and lets rows load during routing. So every kernel must call PdlWait in at least one block,
// and in each thread before it touches what an earlier kernel of the op writes. An op's first
// kernel may start early too, after `ctx.Enqueue(true)`, if it waits before it touches any memory.
template <typename... Parameters, typename... Arguments>
void Launch(const GpuContext& ctx, void (*kernel)(Parameters...), const LaunchShape& shape,
            const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  Require(shape.blocks <= INT32_MAX,
          "the input must need fewer than 2^31 thread blocks, but needs ", shape.blocks);
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {};
  config.gridDim = static_cast<unsigned>(shape.blocks);
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = StreamOf(ctx);
  config.attrs = attributes;
  if (ctx.Enqueue(/*kernel=*/true) && ctx.features().pdl && GraphsHoldPdl()) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster_blocks > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1,
                                                    1};
  }
  Check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace pmo::gpu
