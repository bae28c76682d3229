weft_component(common)
target_include_directories(weft_common SYSTEM PUBLIC ${BOOST_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_libraries(weft_common
  PUBLIC weft_proto fmt::fmt Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE DNNL::dnnl hwy::hwy cppzmq ${SODIUM_LIBRARY} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
set_source_files_properties(device/cuda_backend.cc PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

# Kernels are compiled for AVX-512, AVX2 and SSE2; the other targets would only lengthen the build.
file(GLOB kernels CONFIGURE_DEPENDS device/cpu/*.cc)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast" SKIP_PRECOMPILE_HEADERS ON)
target_compile_definitions(weft_common PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
# These also get Highway's target for AVX512-BF16.
set_source_files_properties(device/cpu/matmul.cc device/cpu/recurrence.cc PROPERTIES COMPILE_OPTIONS
  "-O3;-ffp-contract=fast;-UHWY_DISABLED_TARGETS;-DHWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_SPR|HWY_AVX10_2)")
