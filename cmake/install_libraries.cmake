# Runs at install time. Copies every library that `program` loads, except the system's, to lib/weft, so that it runs
# where only the C library is installed. CMake's own RUNTIME_DEPENDENCIES takes conda's "$ORIGIN/." paths as conflicts.
execute_process(COMMAND ldd ${program} OUTPUT_VARIABLE loaded COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "=> /[^\n]* \\(0x" entries "${loaded}")
# The C library's parts work only with the very version that they came with.
string(REGEX REPLACE ".*=> (/[^\n]*)/libc\\.so\\.6 .*" "\\1" system "${loaded}")
foreach(entry IN LISTS entries)
  string(REGEX REPLACE "^=> (.*) \\(0x$" "\\1" library "${entry}")
  cmake_path(GET library PARENT_PATH folder)
  if(NOT folder STREQUAL system AND NOT library MATCHES "/ld-linux")
    file(INSTALL "${library}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/weft" FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER)
    list(APPEND libraries "${library}")
  endif()
endforeach()

# conda's compiler adds its own environment to the search path, which means nothing on another machine.
cmake_path(GET program FILENAME name)
file(RPATH_SET FILE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/bin/${name}" NEW_RPATH "$ORIGIN/../lib/weft")
