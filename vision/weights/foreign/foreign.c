/* The changes to struct weights that weights.c and the translators share. */
#include "vision/weights/foreign/foreign.h"

#include <stdarg.h>
#include <stdlib.h>

#include "common/json_text.h"

bool rename_tensor(struct file_tensor *tensor, const char *name)
{
    char *copy = name ? strdup(name) : NULL;
    free(tensor->name);
    tensor->name = copy;
    return copy || !name;
}

bool weights_set_classes(struct weights *weights, const json_t *names, struct error *err)
{
    size_t count = json_array_size(names);
    if (count == 0 || count > MAX_CLASSES) return true;
    return json_to_texts(names, &weights->class_names, &weights->class_count) ||
           error_fail(err, "its class names are not all strings; mend them");
}

void weights_note(struct weights *weights, const char *format, ...)
{
    char note[sizeof weights->head_fault.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    json_array_append_new(weights->notes, json_string_nocheck(note));
}
