data {
  int N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> eta, ell, fast, sigma;
}
model {
  matrix[N, N] cov = gp_matern52_cov(x, eta, 10 * ell) + gp_matern32_cov(x, fast, ell);
  eta ~ normal(0, 2);
  ell ~ inv_gamma(3, 3);
  [fast, sigma] ~ std_normal();
  y ~ multi_normal_cholesky(zeros_vector(N), cholesky_decompose(add_diag(cov, square(sigma) + 1e-6)));
}
