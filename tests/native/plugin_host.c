/* Opens the library, runs a model on a thread that then ends, and closes the library, several
 * times, as a host of plug-ins does. The library's workers live on, so its code must stay. Prints
 * how many of the runs succeeded.
 *
 *   plugin_host LIBRARY MODEL */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "pd_inference_api.h"

#define CALL(function, ...) ((__typeof__(&function))dlsym(library, #function))(__VA_ARGS__)

static void* library;
static int successes;

static void* run(void* model) {
  static const int32_t kShape[] = {1, 3, 200, 200};
  static float pixels[3 * 200 * 200];
  PD_Config* config = CALL(PD_ConfigCreate);
  CALL(PD_ConfigSetModelDir, config, model);
  PD_Predictor* predictor = CALL(PD_PredictorCreate, config);
  PD_OneDimArrayCstr* names = CALL(PD_PredictorGetInputNames, predictor);
  PD_Tensor* input = CALL(PD_PredictorGetInputHandle, predictor, names->data[0]);
  CALL(PD_TensorReshape, input, 4, kShape);
  CALL(PD_TensorCopyFromCpuFloat, input, pixels);
  successes += CALL(PD_PredictorRun, predictor);
  CALL(PD_TensorDestroy, input);
  CALL(PD_OneDimArrayCstrDestroy, names);
  CALL(PD_PredictorDestroy, predictor);
  return NULL;
}

int main(int argc, char** argv) {
  for (int round = 0; argc == 3 && round < 5; ++round) {
    library = dlopen(argv[1], RTLD_NOW);
    pthread_t thread;
    if (library == NULL || pthread_create(&thread, NULL, run, argv[2]) != 0) return 1;
    pthread_join(thread, NULL);
    dlclose(library);
    usleep(20000); /* lets the workers run */
  }
  printf("%d\n", successes);
}
