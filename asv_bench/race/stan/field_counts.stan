data {
  int N;
  array[N] real x;
  array[N] int y;
}
parameters {
  real<lower=0> eta, ell;
  real level;
  vector[N] z;
}
model {
  eta ~ normal(0, 2);
  ell ~ inv_gamma(3, 3);
  level ~ normal(0, 3);
  z ~ std_normal();
  y ~ poisson_log(level + cholesky_decompose(add_diag(gp_matern52_cov(x, eta, ell), 1e-6)) * z);
}
