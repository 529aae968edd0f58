data {
  int N, K, M;
  matrix[N, K + M] basis;
  vector[M] frequency;
  array[N] int y;
  real intercept_sd, amplitude_mean;
  vector[K] spline_sd;
}
parameters {
  real<lower=0> alpha, amplitude, ell;
  real Intercept;
  vector[K] spline;
  vector[M] z;
}
model {
  vector[M] scale = amplitude * sqrt(sqrt(2 * pi()) * ell) * exp(-0.25 * square(ell * frequency));
  alpha ~ cauchy(0, 1);
  amplitude ~ exponential(1 / amplitude_mean);
  ell ~ inv_gamma(3, 2);
  Intercept ~ normal(0, intercept_sd);
  spline ~ normal(0, spline_sd);
  z ~ std_normal();
  y ~ neg_binomial_2_log_glm(basis, Intercept, append_row(spline, scale .* z), alpha);
}
