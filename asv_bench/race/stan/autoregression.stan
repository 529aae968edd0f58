data {
  int N, K;
  vector[N] y;
}
transformed data {
  vector[N - K] later = tail(y, N - K);
  matrix[N - K, K] lags;
  for (k in 1:K) lags[:, k] = segment(y, K + 1 - k, N - K);
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ cauchy(0, 2.5);
  later ~ normal_id_glm(lags, alpha, beta, sigma);
}
