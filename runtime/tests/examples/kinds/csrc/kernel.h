// A kernel for each kind of op that the examples do not show.
#pragma once

#include <custom/widest.h>

#include "aten.h"
