#include "host/counters.hpp"
