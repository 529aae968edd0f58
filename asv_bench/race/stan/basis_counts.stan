data {
  int N, M;
  vector[M] frequency;
  matrix[N, M] basis;
  array[N] int y;
}
parameters {
  real<lower=0> eta, ell, alpha;
  real level;
  vector[M] z;
}
model {
  vector[M] scale = eta * sqrt(sqrt(2 * pi()) * ell) * exp(-0.25 * square(ell * frequency));
  eta ~ normal(0, 2);
  ell ~ inv_gamma(3, 3);
  alpha ~ exponential(0.1);
  level ~ normal(0, 3);
  z ~ std_normal();
  y ~ neg_binomial_2_log_glm(basis, level, scale .* z, alpha);
}
