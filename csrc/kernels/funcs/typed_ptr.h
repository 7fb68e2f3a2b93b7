// A pointer to elements whose dtype is known only at run time. For weights, counts and other values
// that are few beside the rows, where a branch costs less than another copy of the kernel.
#pragma once

#include "kernels/funcs/common.h"

// PMO_ELEMENT marks code that converts elements, and so belongs to the back end being compiled.
#ifdef __CUDACC__
#include "kernels/gpu/ptx/intrinsics.cuh"
#define PMO_ELEMENT PMO_DEVICE
#else
#include "kernels/cpu/convert.h"
#define PMO_ELEMENT PMO_HOST_DEVICE
#endif

namespace pmo {

#ifdef __CUDACC__
namespace backend = gpu;
#else
namespace backend = cpu;
#endif

struct TypedPtr {
  void* memory = nullptr;
  DType dtype = DType::kUnknown;

  PMO_HOST_DEVICE explicit operator bool() const { return memory != nullptr; }
  template <typename T>
  PMO_HOST_DEVICE T* As() const {
    return static_cast<T*>(memory);
  }

  template <typename Real = float>
  PMO_ELEMENT Real Load(int64_t i) const {
    if (dtype == DType::kFloat32) return As<float>()[i];
    if (dtype == DType::kBFloat16) return backend::Widen(As<BFloat16>()[i]);
    if constexpr (std::is_same_v<Real, double>) {
      if (dtype == DType::kFloat64) return As<double>()[i];
    }
    return backend::Widen(As<Float16>()[i]);
  }

  template <typename Real>
  PMO_ELEMENT void Store(int64_t i, Real value) const {
    if (dtype == DType::kBFloat16) {
      As<BFloat16>()[i] = backend::Narrow<BFloat16>(value);
    } else if (dtype == DType::kFloat16) {
      As<Float16>()[i] = backend::Narrow<Float16>(value);
    } else if (std::is_same_v<Real, double> && dtype == DType::kFloat64) {
      As<double>()[i] = value;
    } else {
      As<float>()[i] = value;
    }
  }

  PMO_ELEMENT int64_t LoadInteger(int64_t i) const {
    return dtype == DType::kInt32 ? As<int32_t>()[i] : As<int64_t>()[i];
  }
  // Counts are integers, or floats after an average over ranks.
  PMO_ELEMENT double LoadCount(int64_t i) const {
    return dtype == DType::kInt32 || dtype == DType::kInt64 ? LoadInteger(i) : Load<double>(i);
  }

  // These two move a 16-bit or 32-bit float unchanged.
  PMO_ELEMENT uint32_t LoadBits(int64_t i) const {
    return dtype == DType::kFloat32 ? As<uint32_t>()[i] : As<uint16_t>()[i];
  }
  PMO_ELEMENT void StoreBits(int64_t i, uint32_t bits) const {
    if (dtype == DType::kFloat32) {
      As<uint32_t>()[i] = bits;
    } else {
      As<uint16_t>()[i] = bits;
    }
  }
};

// Null for a tensor that is absent or empty.
inline TypedPtr TypedPtrOf(const Tensor& tensor) {
  return {tensor.present && tensor.numel() > 0 ? tensor.memory : nullptr, tensor.dtype};
}

template <typename T>
TypedPtr TypedPtrAt(T* memory) {
  return {memory, kDTypeOf<T>};
}

}  // namespace pmo
