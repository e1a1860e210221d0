/* The C interface of an nnworkloads backend.
 *
 * A shared library defines nnw_get_backend(), and users name it by path: --backends native:./libnpu.so,CpuRef.
 * A function that can fail returns NULL on success, and otherwise a UTF-8 message, which is copied at once.
 * No two functions of one library are ever called at the same time.
 */
#ifndef NNWORKLOADS_BACKEND_H
#define NNWORKLOADS_BACKEND_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes with the layout or meaning of anything here. A library built for another version is refused. */
#define NNW_ABI_VERSION 1

/* Its data is dense and row-major, with a whole byte for a boolean or a 4-bit value. */
typedef struct nnw_tensor {
    const char *name;
    const char *type; /* As in the operator reference: "float32", "qasymm_s8", ... */
    size_t rank;
    const int64_t *shape;
    size_t element_count;
    size_t scale_count; /* 0: not quantised. 1: per tensor. More: one for each index along `axis`. */
    const float *scales;
    const int64_t *zero_points;
    int64_t axis;
    const void *constant; /* NULL unless it is a constant. */
} nnw_tensor;

/* A choice has `text`. Anything else has its numbers, flattened, both as `ints` and as `floats`. */
typedef struct nnw_parameter {
    const char *name;
    const char *text;
    size_t count;
    const int64_t *ints;
    const double *floats;
} nnw_parameter;

/* Operators, parameters and ports are those of the operator reference. A parameter that is not set is left out.
 * The pad_* of a convolution or a pooling are the pads that apply, whatever its padding mode. */
typedef struct nnw_layer {
    const char *op;
    size_t parameter_count;
    const nnw_parameter *parameters;
    size_t input_count;
    const size_t *inputs; /* Indices into the graph's tensors. */
    size_t output_count;
    const size_t *outputs;
} nnw_layer;

/* Valid layers with static shapes, in running order. */
typedef struct nnw_graph {
    size_t tensor_count;
    const nnw_tensor *tensors;
    size_t layer_count;
    const nnw_layer *layers;
    size_t input_count;
    const size_t *inputs;
    size_t output_count;
    const size_t *outputs;
    size_t tflite_size; /* With NNW_TFLITE, in compile and run: the graph as a TFLite model. */
    const void *tflite;
    int32_t threads;       /* 0: the backend's choice. */
    int32_t allow_float16; /* Whether float32 layers may be computed in float16. */
} nnw_graph;

enum {
    NNW_SUBGRAPHS = 1, /* Take whole subgraphs. Without it, each graph has one layer. */
    NNW_TFLITE = 2     /* Have each graph as TFLite too. Layers that TFLite cannot express are not offered. */
};

typedef struct nnw_backend {
    uint32_t abi_version; /* NNW_ABI_VERSION. It is first in every version. */
    uint32_t flags;
    const char *description;
    /* Optional. Finds the hardware, or says why the backend is unavailable. */
    const char *(*start)(void);
    /* Says why the graph's one layer is not supported, or NULL if it is. The graph lasts only for this call. */
    const char *(*declines)(const nnw_graph *graph);
    /* Optional. The graph, with its constants, lasts until `release`. */
    const char *(*compile)(const nnw_graph *graph, void **state);
    /* data[i] belongs to tensor i: read inputs and constants, and write outputs. It is NULL for other tensors. */
    const char *(*run)(const nnw_graph *graph, void *state, void *const *data);
    /* Optional. Follows each `compile` that succeeded. */
    void (*release)(void *state);
} nnw_backend;

#if defined(_WIN32)
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const nnw_backend *nnw_get_backend(void);

static inline const nnw_parameter *nnw_find(const nnw_layer *layer, const char *name) {
    for (size_t i = 0; i < layer->parameter_count; i++)
        if (strcmp(layer->parameters[i].name, name) == 0) return &layer->parameters[i];
    return NULL;
}

static inline int64_t nnw_int(const nnw_layer *layer, const char *name, int64_t otherwise) {
    const nnw_parameter *parameter = nnw_find(layer, name);
    return parameter && parameter->count ? parameter->ints[0] : otherwise;
}

static inline int nnw_is(const nnw_layer *layer, const char *name, const char *text) {
    const nnw_parameter *parameter = nnw_find(layer, name);
    return parameter && parameter->text && strcmp(parameter->text, text) == 0;
}

#ifdef __cplusplus
}
#endif
#endif
