// A matrix product is one kernel. These functions ignore their later arguments.
#include "kernels.h"
#include "settings.h"

namespace sim {

constexpr int CUBLAS_SUCCESS = 0, CUBLAS_EXECUTION_FAILED = 13;

struct Cublas {
  cudaStream_t stream = nullptr;
};

static int multiply(Cublas *handle) {
  Job job = kernel("sm90_xmma_gemm_simulated", planted::kernel_us * US);
  return launch(job, handle->stream) ? CUBLAS_EXECUTION_FAILED : CUBLAS_SUCCESS;
}

extern "C" {

int cublasCreate_v2(Cublas **handle) {
  *handle = new Cublas;
  return CUBLAS_SUCCESS;
}

int cublasSetStream_v2(Cublas *handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_SUCCESS;
}

int cublasSetWorkspace_v2(Cublas *) { return CUBLAS_SUCCESS; }
int cublasSetMathMode(Cublas *) { return CUBLAS_SUCCESS; }
int cublasSgemm_v2(Cublas *handle) { return multiply(handle); }
int cublasSgemmStridedBatched(Cublas *handle) { return multiply(handle); }
int cublasGemmEx(Cublas *handle) { return multiply(handle); }
int cublasGemmStridedBatchedEx(Cublas *handle) { return multiply(handle); }

}  // extern "C"
}  // namespace sim
