find_package(ONNX CONFIG REQUIRED)

weft_component(cli)
target_link_libraries(weft_cli PUBLIC weft_worker weft_server CLI11::CLI11 PRIVATE ONNX::onnx_proto)

add_executable(weft main.cc)
target_compile_definitions(weft PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
target_link_libraries(weft PRIVATE weft_cli)

set_target_properties(weft PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/weft")
install(TARGETS weft RUNTIME DESTINATION bin)
install(CODE "set(program [[$<TARGET_FILE:weft>]])")
install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/install_libraries.cmake)
cmake_path(GET BOOST_INCLUDE_DIR PARENT_PATH environment)
install(CODE "set(environment [[${environment}]])")
install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/install_licences.cmake)
