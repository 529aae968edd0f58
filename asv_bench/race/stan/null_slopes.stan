data {
  int N, K, G;
  array[N] int group;
  matrix[N, K] x;
  vector[N] y;
}
parameters {
  cholesky_factor_corr[K] corr_factor;
  vector<lower=0>[K] spread;
  vector[K] mean;
  matrix[G, K] z;
  real<lower=0> sigma;
}
model {
  matrix[G, K] effects = rep_matrix(mean', G) + z * diag_pre_multiply(spread, corr_factor)';
  corr_factor ~ lkj_corr_cholesky(2);
  spread ~ exponential(1);
  mean ~ std_normal();
  to_vector(z) ~ std_normal();
  sigma ~ std_normal();
  y ~ normal(rows_dot_product(x, effects[group]), sigma);
}
generated quantities {
  vector[choose(K + 1, 2)] cov;
  for (i in 1:K) for (j in 1:i) cov[choose(i, 2) + j] = spread[i] * corr_factor[i, j];
}
