/* A backend in C: float32 convolution, with NEON on aarch64.
 *
 *   cmake -B build && cmake --build build
 *   nnworkloads run model.tflite --backends native:build/examples/c_backend/libexample_backend.so,CpuRef
 */
#include <math.h>
#include <nnworkloads_backend.h>

#ifdef __aarch64__
#include <arm_neon.h>
#define DESCRIPTION "example convolution, NEON"
#else
#define DESCRIPTION "example convolution, plain C"
#endif

static float dot(const float *a, const float *b, int64_t length) {
    float sum = 0;
    int64_t i = 0;
#ifdef __aarch64__
    float32x4_t sums = vdupq_n_f32(0);
    for (; i + 4 <= length; i += 4) sums = vfmaq_f32(sums, vld1q_f32(a + i), vld1q_f32(b + i));
    sum = vaddvq_f32(sums);
#endif
    for (; i < length; i++) sum += a[i] * b[i];
    return sum;
}

static const char *declines(const nnw_graph *graph) {
    const nnw_layer *layer = graph->layers;
    if (strcmp(layer->op, "Convolution2d") != 0) return "it runs only Convolution2d";
    for (size_t i = 0; i < graph->tensor_count; i++)
        if (strcmp(graph->tensors[i].type, "float32") != 0) return "every tensor must be float32";
    if (!nnw_is(layer, "data_layout", "NHWC")) return "the layout must be NHWC";
    if (graph->tensors[layer->inputs[0]].shape[3] != graph->tensors[layer->inputs[1]].shape[3])
        return "groups are not supported";
    return NULL;
}

static const char *run(const nnw_graph *graph, void *state, void *const *data) {
    (void)state;
    const nnw_layer *layer = graph->layers;
    const int64_t *in = graph->tensors[layer->inputs[0]].shape;     /* [batch, height, width, channels] */
    const int64_t *filter = graph->tensors[layer->inputs[1]].shape; /* [outputs, height, width, channels] */
    const int64_t *out = graph->tensors[layer->outputs[0]].shape;
    const float *x = data[layer->inputs[0]], *weights = data[layer->inputs[1]];
    const float *bias = layer->input_count > 2 ? data[layer->inputs[2]] : NULL;
    float *y = data[layer->outputs[0]];

    const int64_t stride_y = nnw_int(layer, "stride_y", 1), stride_x = nnw_int(layer, "stride_x", 1);
    const int64_t dilation_y = nnw_int(layer, "dilation_y", 1), dilation_x = nnw_int(layer, "dilation_x", 1);
    const int64_t top = nnw_int(layer, "pad_top", 0), left = nnw_int(layer, "pad_left", 0);
    float low = nnw_is(layer, "fused_activation", "none") ? -INFINITY : 0, high = INFINITY;
    if (nnw_is(layer, "fused_activation", "relu6")) high = 6;
    if (nnw_is(layer, "fused_activation", "relu_n1_to_1")) low = -1, high = 1;

    for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2]; pixel++) {
        const int64_t image = pixel / (out[1] * out[2]), row = pixel / out[2] % out[1], column = pixel % out[2];
        for (int64_t channel = 0; channel < out[3]; channel++) {
            float sum = bias ? bias[channel] : 0;
            for (int64_t tap = 0; tap < filter[1] * filter[2]; tap++) {
                const int64_t h = row * stride_y - top + tap / filter[2] * dilation_y;
                const int64_t w = column * stride_x - left + tap % filter[2] * dilation_x;
                if (h >= 0 && h < in[1] && w >= 0 && w < in[2])
                    sum += dot(x + ((image * in[1] + h) * in[2] + w) * in[3],
                               weights + (channel * filter[1] * filter[2] + tap) * in[3], in[3]);
            }
            *y++ = sum < low ? low : sum > high ? high : sum;
        }
    }
    return NULL;
}

const nnw_backend *nnw_get_backend(void) {
    static const nnw_backend backend = {
        .abi_version = NNW_ABI_VERSION, .description = DESCRIPTION, .declines = declines, .run = run};
    return &backend;
}
