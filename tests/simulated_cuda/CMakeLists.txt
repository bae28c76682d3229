# The CUDA module, with its kernels compiled for the host and simulated cards under it.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(weft_simulated_cuda MODULE ${sources} ${weft_cuda_kernels})
set_source_files_properties(${weft_cuda_kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-std=c++20;-include;${CMAKE_CURRENT_SOURCE_DIR}/grid.h")
target_compile_options(weft_simulated_cuda PRIVATE -O1)
target_include_directories(weft_simulated_cuda PRIVATE ${PROJECT_BINARY_DIR}/include/tests)
target_link_libraries(weft_simulated_cuda PRIVATE weft_cuda_host ${CMAKE_DL_LIBS})
# Its own functions take the place of the libraries'. cuDNN is reached only through dlsym.
target_link_options(weft_simulated_cuda PRIVATE LINKER:-Bsymbolic)
target_compile_definitions(weft_simulated_cuda PRIVATE CUDNN_LIBRARY="${CUDNN_LIBRARY}")
set_target_properties(weft_simulated_cuda PROPERTIES
  CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
add_dependencies(weft_test weft_simulated_cuda)

# The usual tests again, on simulated cards and on a real one. Each line of the file is one ctest test.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../card_suites.txt)
file(STRINGS ../card_suites.txt filters)
foreach(filter IN LISTS filters)
  string(REGEX MATCH "[A-Za-z]+" name ${filter})
  add_test(NAME SimulatedGpu.${name} COMMAND weft_test --gtest_filter=${filter})
  set_property(TEST SimulatedGpu.${name} PROPERTY ENVIRONMENT
    WEFT_CUDA_MODULE=$<TARGET_FILE:weft_simulated_cuda> WEFT_TEST_DEVICES=cuda:0,cuda:1,cuda:2,cpu)
  add_test(NAME Gpu.${name} COMMAND weft_test --gtest_filter=${filter})
  set_tests_properties(Gpu.${name} PROPERTIES ENVIRONMENT WEFT_TEST_DEVICES=cuda:0 SKIP_RETURN_CODE 77)
  set_tests_properties(SimulatedGpu.${name} Gpu.${name} PROPERTIES TIMEOUT 600)
endforeach()
# The longest test starts first, so that it does not end up running alone.
set_tests_properties(SimulatedGpu.Kernels PROPERTIES COST 1000)

# For ./dev gpu-bundle.
set_target_properties(weft_test PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/weft")
install(TARGETS weft_test RUNTIME DESTINATION bin COMPONENT gpu-tests EXCLUDE_FROM_ALL)
install(CODE "set(program [[$<TARGET_FILE:weft_test>]])" COMPONENT gpu-tests EXCLUDE_FROM_ALL)
install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/install_libraries.cmake COMPONENT gpu-tests EXCLUDE_FROM_ALL)
