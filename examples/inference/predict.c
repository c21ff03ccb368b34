/* Runs a model on a ramp of the given shape, and prints its first output.
 *
 *   predict_c MODEL SIZE...
 *
 * A call that fails prints why, and the calls that depend on it then fail too. */
#include <stdio.h>
#include <stdlib.h>

#include "pd_inference_api.h"

enum { kMaxRank = 8 };

static void write_ramp(PD_Predictor* predictor, size_t rank, const int32_t* shape) {
  PD_OneDimArrayCstr* names = PD_PredictorGetInputNames(predictor);
  PD_Tensor* input = PD_PredictorGetInputHandle(predictor, names->size ? names->data[0] : "");
  PD_TensorReshape(input, rank, shape);
  float* ramp = PD_TensorMutableDataFloat(input, PD_PLACE_CPU);
  size_t count = ramp != NULL;
  for (size_t axis = 0; axis < rank; ++axis) count *= (size_t)shape[axis];
  for (size_t i = 0; i < count; ++i) ramp[i] = (float)(i % 251) / 125 - 1;
  PD_TensorDestroy(input);
  PD_OneDimArrayCstrDestroy(names);
}

static void print_output(PD_Predictor* predictor) {
  PD_OneDimArrayCstr* names = PD_PredictorGetOutputNames(predictor);
  PD_Tensor* output = PD_PredictorGetOutputHandle(predictor, names->size ? names->data[0] : "");
  PD_OneDimArrayInt32* shape = PD_TensorGetShape(output);
  PD_PlaceType place;
  int32_t count;
  const float* values = PD_TensorDataFloat(output, &place, &count);
  if (values != NULL) {
    printf("shape:");
    for (size_t axis = 0; axis < shape->size; ++axis) printf(" %d", shape->data[axis]);
    printf("\nvalues:");
    for (int32_t i = 0; i < count; ++i) printf(" %g", values[i]);
    printf("\n");
  }
  PD_OneDimArrayInt32Destroy(shape);
  PD_TensorDestroy(output);
  PD_OneDimArrayCstrDestroy(names);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 2 + kMaxRank) {
    fprintf(stderr, "usage: predict_c MODEL SIZE...\n");
    return 1;
  }
  int32_t shape[kMaxRank];
  for (int i = 2; i < argc; ++i) shape[i - 2] = atoi(argv[i]);

  PD_Config* config = PD_ConfigCreate();
  PD_ConfigSetModelDir(config, argv[1]);
  PD_Predictor* predictor = PD_PredictorCreate(config); /* takes the config */
  if (predictor == NULL) return 1;

  write_ramp(predictor, (size_t)argc - 2, shape);
  if (PD_PredictorRun(predictor)) print_output(predictor);
  PD_PredictorDestroy(predictor);
  return PD_TakeLastError() != NULL;
}
