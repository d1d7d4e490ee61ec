#include "host/ip_address.hpp"
