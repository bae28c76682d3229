# The CUDA back end, as a module that the program loads on demand.
file(GLOB hosts CONFIGURE_DEPENDS *.cc)
file(GLOB kernels CONFIGURE_DEPENDS *.cu)
set(weft_cuda_kernels ${kernels} PARENT_SCOPE)

# What is not a kernel. The tests' simulated module has it too.
add_library(weft_cuda_host OBJECT ${hosts}
  ../operation.cc ../../tensor/shape.cc ../../tensor/tensor.cc ../../text.cc)
set_target_properties(weft_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(weft_cuda_host PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_include_directories(weft_cuda_host PUBLIC ${PROJECT_BINARY_DIR}/include/common)
target_include_directories(weft_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_link_libraries(weft_cuda_host PUBLIC fmt::fmt protobuf::libprotobuf CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(weft_cuda_host PUBLIC LINKER:--no-undefined,--as-needed)

add_library(weft_cuda MODULE ${kernels})
target_link_libraries(weft_cuda PRIVATE weft_cuda_host ${NCCL_LIBRARY} CUDA::cudart_static)
# nvcc finds code unreachable after an `if constexpr` that returns (111, 128), and does not know GCC's pragmas (1675).
target_compile_options(weft_cuda PRIVATE --extended-lambda --expt-relaxed-constexpr --diag-suppress=111,128,1675)
set_target_properties(weft_cuda PROPERTIES
  # The newest that nvcc 13.0 knows, so the headers that kernels include keep to it.
  CUDA_STANDARD 20
  CUDA_VISIBILITY_PRESET hidden
  # nvcc reads the headers once for each architecture, which takes longer than most files' kernels.
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0
  LINKER_LANGUAGE CXX
  # clang-tidy reads the kernels as the simulated module compiles them.
  EXPORT_COMPILE_COMMANDS OFF
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
install(TARGETS weft_cuda LIBRARY DESTINATION lib/weft)
install(CODE [[file(RPATH_SET FILE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/weft/libweft_cuda.so" NEW_RPATH "$ORIGIN")]])
