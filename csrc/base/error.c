#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

cl_status cl_fail(cl_error *error, cl_status status, const char *format, ...) {
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        error->status = status;
        (void)vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
    }
    return status;
}
