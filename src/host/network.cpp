#include "host/network.hpp"
