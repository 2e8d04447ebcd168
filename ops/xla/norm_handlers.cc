#include "ops/fields.h"
#include "ops/xla/handler.h"

LN_EXPORT_HANDLERS(norm_forward, ln::NormForward);
LN_EXPORT_HANDLERS(norm_backward, ln::NormBackward);
