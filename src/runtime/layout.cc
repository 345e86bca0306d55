#include "runtime/layout.h"
