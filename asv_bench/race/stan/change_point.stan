functions {
  // The log likelihood of each year of change, less that of a change before the first.
  vector gains(real early, real late, vector years, vector events) {
    return log(early / late) * events - (early - late) * years;
  }
}
data {
  int N;
  vector[N] y;
}
transformed data {
  vector[N] years = linspaced_vector(N, 0, N - 1), events = cumulative_sum(y) - y;
  real total = sum(y);
}
parameters {
  real<lower=0> early, late;
}
model {
  [early, late] ~ exponential(1);
  target += total * log(late) - N * late + log_sum_exp(gains(early, late, years, events));
}
generated quantities {
  int when = categorical_logit_rng(gains(early, late, years, events)) - 1;
}
