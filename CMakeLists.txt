# The Python package needs no compiler. This builds only the plug-in examples and the Arm NN oracle.
cmake_minimum_required(VERSION 3.18)
project(nnworkloads LANGUAGES C)

add_subdirectory(examples/c_backend)
add_subdirectory(examples/tflite_delegate)
install(FILES backends/nnworkloads_native/include/nnworkloads_backend.h TYPE INCLUDE)

set(ARMNN_SYSROOT "" CACHE PATH "Debian's libarmnn-dev 23.08, unpacked: the folder that `tools/armnn-host setup` prints")
find_path(ARMNN_INCLUDE_DIR armnn/backends/WorkloadData.hpp HINTS ${ARMNN_SYSROOT}/usr/include)
find_library(ARMNN_LIBRARY libarmnn.so.33 HINTS ${ARMNN_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})

if(ARMNN_INCLUDE_DIR AND ARMNN_LIBRARY)
  enable_language(CXX)
  add_executable(armnn_oracle tools/oracle/oracle.cpp)
  target_compile_features(armnn_oracle PRIVATE cxx_std_20)
  target_compile_options(armnn_oracle PRIVATE -Wall -Wno-deprecated-declarations)
  target_include_directories(armnn_oracle SYSTEM PRIVATE ${ARMNN_INCLUDE_DIR} ${ARMNN_INCLUDE_DIR}/armnn/profiling)
  target_link_libraries(armnn_oracle PRIVATE ${ARMNN_LIBRARY})
  # Arm NN may need a newer C library than this machine's. The sysroot's loader supplies it when the oracle starts.
  target_link_options(armnn_oracle PRIVATE LINKER:--allow-shlib-undefined)
else()
  message(STATUS "Arm NN 23.08 was not found, so the oracle is left out. Set ARMNN_SYSROOT to build it.")
endif()
