// The calls to the operating system that let a mapping grow. They are in os.cc with the others.
#pragma once

#include <cstddef>

namespace sculler::os {

// An address aligned to a huge page, with many unused ones after it; null if there is none.
char* open_address();
// As map_pages, at that place. False if it is taken, or the system refuses.
bool map_pages_at(char* start, size_t bytes);

}  // namespace sculler::os
