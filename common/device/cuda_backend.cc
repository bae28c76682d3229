#include "common/device/cuda_backend.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "common/error.h"

namespace weft {

// NOLINTBEGIN(concurrency-mt-unsafe): glibc keeps dlerror by thread, and the environment is settled by now.
const CudaBackend& load_cuda() {
  const char* chosen = std::getenv("WEFT_CUDA_MODULE");
  const std::filesystem::path path =
      chosen != nullptr
          ? chosen
          : std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/weft/libweft_cuda.so";
  if (!std::filesystem::exists(path))
    throw InputError("this build of Weft has no CUDA module at {}; build it where nvcc, cuDNN and NCCL are",
                     path.string());
  // It is never closed, since CUDA cleans up at exit.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "weft_cuda_backend") : nullptr;
  if (entry == nullptr)
    throw InputError("cannot load the CUDA module: {}; it needs cuBLAS 13, cuDNN 9 and NCCL 2 on LD_LIBRARY_PATH",
                     dlerror());
  const CudaBackend* backend = reinterpret_cast<decltype(&weft_cuda_backend)>(entry)(WEFT_VERSION);
  if (backend == nullptr) throw InputError("{} belongs to another version of Weft", path.string());
  return *backend;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace weft
