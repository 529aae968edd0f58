data {
  int N;
  array[N] real x;
  array[N] int y;
}
parameters {
  real<lower=0> eta, ell;
  vector[N] f_rotated_;
}
transformed parameters {
  vector[N] f = cholesky_decompose(add_diag(gp_matern52_cov(x, eta, ell), 1e-6)) * f_rotated_;
}
model {
  eta ~ normal(0, 2);
  ell ~ inv_gamma(3, 3);
  f_rotated_ ~ std_normal();
  y ~ binomial_logit(10, f);
}
