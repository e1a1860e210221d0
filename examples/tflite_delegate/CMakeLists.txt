cmake_minimum_required(VERSION 3.18)
project(example_delegate LANGUAGES C)

add_library(example_delegate SHARED delegate.c)
target_compile_features(example_delegate PRIVATE c_std_11)
target_compile_options(example_delegate PRIVATE -Wall -Wextra)
install(TARGETS example_delegate)
