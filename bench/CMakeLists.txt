add_executable(matmul_bench EXCLUDE_FROM_ALL matmul_bench.cc)
target_link_libraries(matmul_bench PRIVATE weft_common DNNL::dnnl)
