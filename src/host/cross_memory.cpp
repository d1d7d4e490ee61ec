#include "host/cross_memory.hpp"
