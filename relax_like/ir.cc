#include "relax_like/ir.h"
