add_library(example_backend MODULE backend.c)
target_include_directories(example_backend PRIVATE ${PROJECT_SOURCE_DIR}/backends/nnworkloads_native/include)
target_compile_features(example_backend PRIVATE c_std_99)
target_compile_options(example_backend PRIVATE -O2 -Wall -Wextra)
