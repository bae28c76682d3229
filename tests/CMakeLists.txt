find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

weft_component(tests)
set_property(TARGET weft_tests PROPERTY COMPILE_OPTIONS -O1 APPEND)
target_link_libraries(weft_tests PUBLIC weft_cli GTest::gmock hwy::hwy cppzmq ZLIB::ZLIB)
target_precompile_headers(weft_tests PRIVATE <gmock/gmock.h> <nlohmann/json.hpp>)
target_compile_definitions(weft_tests PRIVATE
  WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(weft_test main.cc)
target_link_libraries(weft_test PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,weft_tests>)
add_dependencies(weft_test weft)
gtest_discover_tests(weft_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)

add_test(NAME Dev.FetchesAndVerifies COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch_test.sh)
add_test(NAME TwoHosts.TrainAsOneDoes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two_hosts_test.sh $<TARGET_FILE:weft>)
add_test(NAME Compose.TrainsAsOneHostDoes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/compose_test.sh ${PROJECT_BINARY_DIR})
add_test(NAME Faults.LeaveTheAnswerAlone COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/faults.py $<TARGET_FILE:weft> --faults 16)
set_tests_properties(TwoHosts.TrainAsOneDoes Compose.TrainsAsOneHostDoes Faults.LeaveTheAnswerAlone
  PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)

foreach(reader IN ITEMS browser docs http onnx tensorboard)
  add_test(NAME Readers.${reader} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/readers/run.sh $<TARGET_FILE:weft> test_${reader})
  set_tests_properties(Readers.${reader} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()

# Built by scripts/harden.sh.
add_executable(weft_fuzz EXCLUDE_FROM_ALL fuzz/main.cc)
target_link_libraries(weft_fuzz PRIVATE weft_cli)
target_compile_definitions(weft_fuzz PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer)
