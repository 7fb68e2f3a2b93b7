#include "kernels/gpu/common/launch.cuh"
#include "kernels/gpu/gemm/sm90/tensor_map.cuh"

namespace pmo::gpu {
namespace {

// Found at run time, so that the library loads where there is no driver.
auto* FindEncoder() {
  void* function = nullptr;
  const char* name = "cuTensorMapEncodeTiled";
#if CUDART_VERSION >= 12050
  Check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
  Check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
  if (!function) Fail(ErrorKind::kRuntime, "the GPU driver lacks ", name, "; it needs CUDA 12");
  return reinterpret_cast<decltype(cuTensorMapEncodeTiled)*>(function);
}

CUtensorMap Encode(const void* data, DType dtype, const cuuint64_t (&sizes)[4],
                   const cuuint64_t (&strides)[3], cuuint32_t box_lines) {
  static auto* const encode = FindEncoder();
  const CUtensorMapDataType type = SizeOf(dtype) == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : SizeOf(dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                        : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  const cuuint32_t box[] = {128u / SizeOf(dtype), box_lines, 1, 1}, steps[] = {1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, type, 4, const_cast<void*>(data), sizes, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    Fail(ErrorKind::kRuntime, "CUDA refused a tensor map: error ", status);
  return map;
}

}  // namespace

CUtensorMap MapMatrices(const void* data, DType dtype, int64_t count, int64_t lines, int64_t width,
                        int64_t pitch, int box_lines) {
  if (count * lines * width == 0) return {};
  const cuuint64_t bytes = pitch * SizeOf(dtype);
  return Encode(data, dtype, {cuuint64_t(width), cuuint64_t(lines), cuuint64_t(count), 1},
                {bytes, bytes * lines, bytes}, box_lines);
}

CUtensorMap MapWindows(const void* data, DType dtype, int64_t lines, int64_t width, int64_t pitch,
                       int box_lines) {
  if (lines * width == 0) return {};
  const cuuint64_t bytes = pitch * SizeOf(dtype);
  constexpr cuuint64_t kWrap = uint64_t{1} << 34;  // times kWindowBias, this is 2^64
  return Encode(
      data, dtype,
      {cuuint64_t(width), cuuint64_t(box_lines), cuuint64_t(kWindowBias + lines), kWindowBias + 1},
      {bytes, bytes, kWrap - bytes}, box_lines);
}

}  // namespace pmo::gpu
