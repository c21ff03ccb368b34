cmake_minimum_required(VERSION 3.21)
project(predict LANGUAGES C CXX)

find_package(Sculler REQUIRED)

add_executable(predict_cpp predict.cc)
target_link_libraries(predict_cpp PRIVATE Sculler::sculler)

add_executable(predict_c predict.c)
target_link_libraries(predict_c PRIVATE Sculler::sculler)
