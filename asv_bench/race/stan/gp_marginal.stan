data {
  int N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> eta, ell, sigma;
}
model {
  matrix[N, N] cov = gp_matern52_cov(x, eta, ell);
  eta ~ normal(0, 2);
  ell ~ gamma(2, 1);
  sigma ~ std_normal();
  y ~ multi_normal_cholesky(zeros_vector(N), cholesky_decompose(add_diag(cov, square(sigma) + 1e-6)));
}
