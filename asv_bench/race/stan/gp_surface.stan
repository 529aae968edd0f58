data {
  int N;
  array[N] vector[2] x;
  vector[N] y;
}
parameters {
  real<lower=0> eta, ell, sigma;
}
model {
  matrix[N, N] cov = gp_exp_quad_cov(x, eta, ell);
  eta ~ normal(0, 2);
  ell ~ inv_gamma(3, 3);
  sigma ~ std_normal();
  y ~ multi_normal_cholesky(zeros_vector(N), cholesky_decompose(add_diag(cov, square(sigma) + 1e-6)));
}
