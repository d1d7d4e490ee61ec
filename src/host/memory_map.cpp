#include "host/memory_map.hpp"
