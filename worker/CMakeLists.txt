weft_component(worker)
target_link_libraries(weft_worker PUBLIC weft_common PRIVATE ZLIB::ZLIB)
target_compile_options(weft_worker PRIVATE -fopenmp-simd)
