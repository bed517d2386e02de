/* Trains a recurrent network by gradient descent with momentum. build.py makes network.h and
 * libnetwork.a from the model in JAX. The exit status is 0 if the loss fell a hundredfold. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "network.h"

enum { WEIGHTS = 88, LENGTH = 80, STEPS = 2000 };

static void check(int status) {
  if (status != NETWORK_OK) {
    fprintf(stderr, "the library returned status %d\n", status);
    exit(1);
  }
}

int main(void) {
  double wave[LENGTH + 1], weights[WEIGHTS], slope[WEIGHTS], velocity[WEIGHTS] = {0};
  for (int i = 0; i <= LENGTH; i++) wave[i] = exp(-0.02 * i) * sin(0.4 * i);
  const int32_t seed = 7;
  check(network_initial(&seed, weights));

  double first = 0, loss = 0;
  for (int step = 0; step < STEPS; step++) {
    check(network_loss(LENGTH, weights, wave, wave + 1, &loss, slope));
    if (step == 0) first = loss;
    for (int i = 0; i < WEIGHTS; i++) {
      velocity[i] = 0.9 * velocity[i] - 0.02 * slope[i];
      weights[i] += velocity[i];
    }
  }

  printf("first loss in C:   %.10f\nafter %d steps:  %.10f\n", first, STEPS, loss);
  return !(loss < first / 100);
}
