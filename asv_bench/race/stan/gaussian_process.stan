data {
  int N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> rho, alpha, sigma;
}
model {
  rho ~ gamma(25, 4);
  alpha ~ normal(0, 2);
  sigma ~ std_normal();
  y ~ multi_normal_cholesky(zeros_vector(N), cholesky_decompose(add_diag(gp_exp_quad_cov(x, alpha, rho), sigma)));
}
