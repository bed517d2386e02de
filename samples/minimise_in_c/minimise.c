/* Recovers two reaction rates from simulated data, by gradient descent on an exported gradient.
 * build.py makes kinetics.h and libkinetics.a. The exit status is 0 if the rates were found. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kinetics.h"

enum { STEPS = 60 };

static void check(int status) {
  if (status != KINETICS_OK) {
    fprintf(stderr, "the library returned status %d\n", status);
    exit(1);
  }
}

int main(void) {
  const double truth[2] = {1.3, 0.4};
  double steps[STEPS], observed[STEPS * 3];
  for (int i = 0; i < STEPS; i++) steps[i] = 0.05 + 0.002 * i;
  check(kinetics_simulate(STEPS, truth, steps, observed));

  double rates[2] = {0.5, 0.9}, value, slope[2], length = 0.01;
  check(kinetics_misfit(STEPS, rates, steps, observed, &value, slope));
  int calls = 1;
  for (; value > 1e-20 && calls < 5000; calls++) {
    const double trial[2] = {rates[0] - length * slope[0], rates[1] - length * slope[1]};
    double new_value, new_slope[2];
    check(kinetics_misfit(STEPS, trial, steps, observed, &new_value, new_slope));
    if (new_value < value && trial[0] > 0 && trial[1] > 0) {
      for (int i = 0; i < 2; i++) rates[i] = trial[i], slope[i] = new_slope[i];
      value = new_value;
      length *= 1.5;
    } else {
      length *= 0.5;
    }
  }

  printf("rates %.6f %.6f after %d gradients (true: %g %g)\n", rates[0], rates[1], calls, truth[0],
         truth[1]);
  return !(fabs(rates[0] - truth[0]) < 1e-7 && fabs(rates[1] - truth[1]) < 1e-7);
}
