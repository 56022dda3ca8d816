/* onednn.h: one interface to oneDNN 2.6 and 3.x. Every primitive runs on the one thread that calls it. */
#pragma once
#include "worker/cpu/convolution.h"

/* A primitive, with memory objects for each thread of the device's team. */
struct primitive;

enum convolution_pass { PASS_FORWARD, PASS_INPUT_GRADIENT, PASS_KERNEL_GRADIENT, PASS_COUNT };

/* Sets the device's engine and streams. */
bool onednn_open(struct device *device, struct error *err);
void onednn_close(struct device *device);

/* What the processor has, less what ONEDNN_MAX_CPU_ISA forbids. */
enum instruction_set onednn_instruction_set(void);
void onednn_version(char *text, size_t capacity);

/* Takes three operands: x, the kernel and y, or their gradients. Activations are NHWC, and the kernel is in
 * the layout that oneDNN prefers for this pass. */
struct primitive *onednn_convolution(struct device *device, const struct convolution_shape *shape,
                                     enum convolution_pass pass, struct error *err);
/* Takes two operands: a kernel as OIHW, and as `convolution` wants it. */
struct primitive *onednn_reorder(struct device *device, const struct convolution_shape *shape,
                                 const struct primitive *convolution, bool to_oihw, struct error *err);
void onednn_destroy(struct primitive *primitive); /* Accepts NULL. */

size_t onednn_kernel_bytes(const struct primitive *convolution);
size_t onednn_scratch_bytes(const struct primitive *primitive);

/* A failure sticks to the device. */
void onednn_run(const struct primitive *primitive, int thread, const void *const operands[], void *scratch);
/* False, with the cause, once a call has failed. */
bool onednn_check(struct device *device, struct error *err);
