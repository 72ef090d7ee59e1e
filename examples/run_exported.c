/* Runs an exported model without Python. It reads the bytes of each input from the standard input,
   and writes those of each output to the standard output. See docs/export-native.md.

       ngraph-ir compile classifier.onnx model
       cc -I. examples/run_exported.c model.o -lm -lpthread -o run_model
       ./run_model model.weights 2 8 < inputs.bin > outputs.bin    # 2 threads, a batch of 8
*/

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void stop(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(EXIT_FAILURE);
}

static int64_t number(const char *name, const char *text) {
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end) stop(name, "not a whole number");
    return value;
}

static void *room_for(const char *name, const model_shape *shape) {
    void *data = malloc(shape->bytes + 1); /* malloc(0) may give NULL */
    if (!data) stop(name, "out of memory");
    return data;
}

int main(int argc, char **argv) {
    static const char *const length_names[] = MODEL_LENGTHS_NAMED;
    static const char *const input_names[] = MODEL_INPUTS_NAMED;
    static const char *const output_names[] = MODEL_OUTPUTS_NAMED;
    /* One more of each, since a model may have none, and C has no empty arrays. */
    int64_t lengths[MODEL_LENGTHS + 1];
    model_shape input_shapes[MODEL_INPUTS + 1], output_shapes[MODEL_OUTPUTS + 1];
    model_input inputs[MODEL_INPUTS + 1];
    model_output outputs[MODEL_OUTPUTS + 1];
    model_model *model;
    model_error error;

    if (argc != 3 + MODEL_LENGTHS) {
        fprintf(stderr, "usage: %s WEIGHTS THREADS", argv[0]);
        for (int i = 0; i < MODEL_LENGTHS; i++) fprintf(stderr, " %s", length_names[i]);
        fprintf(stderr, " < inputs > outputs\n");
        return EXIT_FAILURE;
    }
    for (int i = 0; i < MODEL_LENGTHS; i++) lengths[i] = number(length_names[i], argv[3 + i]);

    if (model_create(&model, argv[1], atoi(argv[2]), &error)) stop("create", error.text);
    if (model_shapes(model, lengths, input_shapes, output_shapes, &error))
        stop("shapes", error.text);

    for (int i = 0; i < MODEL_INPUTS; i++) {
        void *data = room_for(input_names[i], &input_shapes[i]);
        inputs[i].data = data;
        inputs[i].bytes = fread(data, 1, input_shapes[i].bytes, stdin);
    }
    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        outputs[i].data = room_for(output_names[i], &output_shapes[i]);
        outputs[i].bytes = output_shapes[i].bytes;
    }

    if (model_run(model, lengths, inputs, outputs, &error)) stop("run", error.text);

    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        fprintf(stderr, "%s:", output_names[i]);
        for (int64_t d = 0; d < output_shapes[i].rank; d++)
            fprintf(stderr, " %" PRId64, output_shapes[i].lengths[d]);
        fprintf(stderr, "\n");
        fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
        if (fflush(stdout) || ferror(stdout)) stop(output_names[i], "cannot be written");
        free(outputs[i].data);
    }
    for (int i = 0; i < MODEL_INPUTS; i++) free((void *)inputs[i].data);
    model_destroy(model);
    return EXIT_SUCCESS;
}
